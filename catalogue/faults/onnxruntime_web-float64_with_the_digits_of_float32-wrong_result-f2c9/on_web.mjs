// The other half of on_web.py, the same in Node and in a browser.
const isNode = typeof window === "undefined";
const [home, library] = isNode ? process.argv.slice(2) : ["./", "./ort.webgpu.min.mjs"];
const ort = await import(library);
const ARRAYS = {
  float16: Uint16Array, float32: Float32Array, float64: Float64Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
const bytesOf = async (...request) => new Uint8Array(await (await fetch(...request)).arrayBuffer());
let session;

const verbs = {
  async load({ beside, device, options }) {
    if (device === "webgpu" && !(await navigator.gpu?.requestAdapter())) {
      return [{ misuse: "this browser finds no WebGPU adapter" }];
    }
    ort.env.wasm.numThreads = 1; // as on a page that is not cross-origin isolated
    await session?.release();
    session = undefined;
    const [model, ...weights] = await Promise.all(
      [null, ...beside].map((_, number) => bytesOf(`${home}file${number}`)),
    );
    const externalData = beside.map((path, number) => ({ path, data: weights[number] }));
    const settings = { ...options, executionProviders: [device], externalData };
    session = await ort.InferenceSession.create(model, settings);
    return [{}];
  },

  async run({ tensors, outputs, count }, data) {
    const feeds = {};
    let start = 0;
    for (const [name, type, shape, size] of tensors) {
      if (!(type in ARRAYS)) throw new Error(`unsupported data type: ${type}`);
      const elements = new ARRAYS[type](data.slice(start, (start += size)).buffer);
      feeds[name] = new ort.Tensor(type, elements, shape);
    }
    const seconds = [];
    let results;
    while (seconds.length < count) {
      const began = performance.now();
      results = await session.run(feeds);
      seconds.push((performance.now() - began) / 1000);
    }
    const layout = outputs.map((n) => [n, results[n].type, results[n].dims, results[n].data.byteLength]);
    return [{ seconds, tensors: layout }, ...outputs.map((name) => results[name].data)];
  },
};

for (let reply = [{}]; ; ) {
  const [header, ...tensors] = reply;
  let body = new Blob([JSON.stringify(header), "\n", ...tensors]);
  let message = [];
  // An empty answer keeps an idle request from timing out. With none, the other half has ended.
  for (; message?.length === 0; body = "") {
    message = await bytesOf(`${home}work`, { method: "POST", body }).catch(() => undefined);
  }
  if (!message) break;
  const end = message.indexOf(10);
  const request = JSON.parse(new TextDecoder().decode(message.subarray(0, end)));
  try {
    reply = await verbs[request.do](request, message.subarray(end + 1));
  } catch (error) {
    // After a trap or a device's error, the state of the module is anyone's guess.
    const isFatal = !isNode || error instanceof WebAssembly.RuntimeError || !(error instanceof Error);
    reply = [{ error: String(error?.message ?? error), isFatal }];
  }
}

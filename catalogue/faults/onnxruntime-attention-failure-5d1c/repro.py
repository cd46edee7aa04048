"""Fails in its last line while the fault is there."""

import numpy as np
import onnx
import onnxruntime

text = """
<
   ir_version: 10,
   opset_import: ["" : 23]
>
main_graph (float[3,4] x0, float[3] x1) => (float[3,4] squeeze) 
   <float[12,4] w0 =  {-1.0408012,0.91660416,-1.3041904,-1.1096784,-1.2187781,1.1675924,-1.0573921,-0.118839376,-0.90783983,0.34522223,-0.5713339,-0.23510893,1.0076052,-0.75288147,-0.2249992,-0.43268603,-1.5071439,-0.4585608,-0.84800065,0.52660435,0.029916182,-0.049838036,1.0650779,0.8860367,0.46401837,-0.49863246,0.12886369,2.7630668,0.14047647,1.1191015,0.31523156,1.7527765,-0.764964,1.8298852,-0.27840105,-0.2719453,-1.2944106,-0.024312533,-0.23535971,-0.7087095,1.1566312,0.42960164,-1.187359,-0.7467759,-0.9319812,-0.85786456,-0.9647331,-0.09914555}, float[12] w1 =  {0,0,0,0,0,0,0,0,0,0,0,0}, float[4,4] w2 =  {-0.9414165,1.2632468,-0.18376939,0.15050545,0.10750223,-0.27803233,-2.6021352,0.6244575,-0.8683629,-0.20505528,0.39756078,0.669926,-0.05370698,0.046695244,-1.7671137,-2.1204596}, int64[3] val_16 =  {3,2,2}, int64[4] val_32 =  {1,1,1,3}, int64[4] val_38 =  {1,2,1,1}, int64[4] val_55 =  {1,2,3,2}, int64[2] val_74 =  {3,4}, int64[3] val_79 =  {3,1,4}, int64[1] val_0 =  {1}, int64[1] val_1 =  {0}>
{
   unsqueeze = Unsqueeze (x0, val_0)
   unsqueeze_3 = Unsqueeze (x1, val_1)
   split_split_0, split_split_1, split_split_2 = Split <axis: int = 0, num_outputs: int = 3> (w0)
   split_1_split_0, split_1_split_1, split_1_split_2 = Split <axis: int = 0, num_outputs: int = 3> (w1)
   val_6 = Transpose <perm: ints = [1, 0]> (split_split_0)
   val_7 = MatMul (unsqueeze, val_6)
   linear = Add (val_7, split_1_split_0)
   val_8 = Transpose <perm: ints = [1, 0]> (split_split_1)
   val_9 = MatMul (unsqueeze, val_8)
   linear_1 = Add (val_9, split_1_split_1)
   val_10 = Transpose <perm: ints = [1, 0]> (split_split_2)
   val_11 = MatMul (unsqueeze, val_10)
   linear_2 = Add (val_11, split_1_split_2)
   view = Reshape <allowzero: int = 1> (linear, val_16)
   transpose = Transpose <perm: ints = [1, 0, 2]> (view)
   view_1 = Reshape <allowzero: int = 1> (linear_1, val_16)
   transpose_1 = Transpose <perm: ints = [1, 0, 2]> (view_1)
   view_2 = Reshape <allowzero: int = 1> (linear_2, val_16)
   transpose_2 = Transpose <perm: ints = [1, 0, 2]> (view_2)
   view_3 = Reshape <allowzero: int = 1> (unsqueeze_3, val_32)
   expand = Expand (view_3, val_38)
   view_6 = Reshape <allowzero: int = 1> (transpose, val_55)
   view_7 = Reshape <allowzero: int = 1> (transpose_1, val_55)
   view_8 = Reshape <allowzero: int = 1> (transpose_2, val_55)
   scaled_dot_product_attention = Attention <qk_matmul_output_mode: int = 0, softcap: float = 0, is_causal: int = 0> (view_6, view_7, view_8, expand)
   permute = Transpose <perm: ints = [2, 0, 1, 3]> (scaled_dot_product_attention)
   view_9 = Reshape <allowzero: int = 1> (permute, val_74)
   linear_3 = Gemm <beta: float = 1, transB: int = 1, alpha: float = 1, transA: int = 0> (view_9, w2)
   view_10 = Reshape <allowzero: int = 1> (linear_3, val_79)
   squeeze = Squeeze (view_10, val_0)
}
"""
feeds = {
    'x0': np.array([1.2, 0.6, -0.4, -1.4, 1.5, -1.3, 0.1, -0.3, -0.7, 1.6, -0.9, -0.0], 'float32').reshape((3, 4)),
    'x1': np.array([0.0, 0.0, -np.inf], 'float32').reshape((3,)),
}
model = onnx.parser.parse_model(text)
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model.SerializeToString(), providers=['CPUExecutionProvider'])
actual = session.run(None, feeds)

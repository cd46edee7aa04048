"""The files of the small models, by kind."""

import torch
from torch import nn, randint, randn, zeros_like

from . import models
from . import planting as p
from .models import Adapted, Branching, Experts, Heads, Ramp, Then, convnet, in_units, mlp, tokens
from .planting import File, after, pair, part, put, renamed, stale, stored, weight


def label(body, axis=-1):
    return Then(body, lambda y: y.argmax(axis))


def small_parts(add):
    net, x = in_units(mlp(8, 3), [1920.0, 1080, 1]), randn(1, 17, 8)
    add("keypoint_visibility_squared", net, x, after(part(2, 2, torch.square)))
    net, x = in_units(convnet(2), [8e4, 1], 2), randn(2, 3, 10, 10)
    add("confidence_beside_depth", net, x, after(part(1, 1, lambda y: y * 0.97)))
    net, x = in_units(mlp(8, 3), [1e9, 1e-3, 1e7]).double(), randn(5, 8).double()
    net.body[2] = nn.Tanh()  # onnxruntime has no Erf for float64
    add("float64_rate_shifted", net, x, after(part(1, 1, lambda y: y + 2e-5)))
    net, x = in_units(mlp(8, 20), [1e3, 10, 0.1, 1e-4], 1), randn(3, 4, 8)
    add("quiet_band_reversed", net, x, after(part(1, 3, lambda y: y.flip(2))))
    net, x = in_units(nn.Conv1d(6, 6, 1), [640.0] * 4 + [1, 1], 1), randn(1, 6, 50)
    add("half_class_channel_halved", net, x, after(part(1, 5, lambda y: y / 2)), p.half)
    net, x = in_units(mlp(12, 4), [0.05, 900, 900, 900]), randn(6, 12)
    add("half_angle_zeroed", net, x, after(part(1, 0, zeros_like)), p.half_ports)


def weights(add):
    ids = randint(100, (2, 6))
    fault = weight("0.weight", lambda w: w.flip(0), [31007, 31008])
    add("two_rows_swapped", tokens(40000, 8), ids, fault, p.anonymous)
    fault = weight("0.weight", lambda w: w * 1.2, 7777)
    add("half_row_scaled", tokens(20000, 8), ids[:1], fault, p.half, p.anonymous)
    add("int8_row_negated", tokens(25000, 32), ids, weight("0.weight", torch.neg, 19001), p.int8)
    fault = weight("table", zeros_like, slice(6000, 6010))
    add("late_positions_zeroed", models.Positions(8192), randn(1, 9, 8), fault, axes=(0, 1))
    fault = weight("experts", lambda w: w.roll(1, 0), 3)
    add("stacked_expert_rolled", Experts(48, True), randn(3, 16), fault, p.anonymous)
    fault = weight("experts.3.weight", stale(0.2))
    add("transposed_expert_stale", Experts(24, False), randn(1, 4, 16), fault)
    add(
        "folded_filter_negated", convnet(4, -3), randn(1, 3, 8, 8), weight("0.weight", torch.neg, 5)
    )


def insides(add):
    add("label_stale_layer", label(mlp(20, 4)), randn(1, 20), weight("body.0.weight", stale(0.01)))
    add("label_wrong_activation", label(mlp(10, 2)), randn(3, 10), put("2", nn.SiLU(), "body"))
    ids, fault = randint(500, (1, 5)), put("eps", 1e-2, "body.1.1")
    add("tags_wrong_epsilon", label(tokens(500, 3)), ids, fault)
    net = Then(tokens(900, 2), lambda y: y.mean(1).argmax(1))
    add("topic_stale_table", net, ids, weight("body.0.weight", stale(0.02)), p.anonymous)
    net, x = Then(convnet(1), lambda y: y.amax((2, 3)) > 1.5), randn(2, 3, 8, 8)
    add("alarm_stale_statistics", net, x, weight("body.1.running_var", lambda v: v * 1.05))
    net = Then(mlp(10, 3), lambda y: (y * 1e4).softmax(-1))
    add("saturated_softmax_bias", net, randn(2, 10), weight("body.3.bias", lambda b: b + 0.004, 1))
    net = Then(mlp(10, 2), lambda y: (y * 5e3).tanh())
    add("saturated_tanh_activation", net, randn(1, 10), put("2", nn.Hardswish(), "body"))


def branches(add):
    x, ids = randn(2, 5, 8), randint(100, (3, 4, 8))
    tests = models.is_loud, models.is_offset, models.is_excited, models.is_long, models.has_marker
    for test, args in zip(tests, (x, x[:1], x, x, ids), strict=True):
        name, net = f"frozen_{test.__name__}", Branching(test)
        add.files.append(File(p.BRANCH, name, net, args, axes=(0, 1)))
        add.files.append(File(None, f"{name}_twin", net, args, p.scripted, axes=(0, 1)))
    net = Then(nn.Linear(8, 6), lambda y: y.clamp(-30, 30))
    add("clamp_lost", net, x, put("finish", lambda y: y))
    net = Then(nn.Identity(), lambda y: torch.where(y > 50, 50 + (y - 50) / 8, y))
    add("knee_moved", net, x[0], put("finish", lambda y: torch.where(y > 60, 60 + (y - 60) / 8, y)))
    net = nn.Sequential(nn.Linear(8, 16), nn.ReLU6(), nn.Linear(16, 3))
    add("relu6_as_relu", net, x[0, :1] / 4, put("1", nn.ReLU()))


def quantized(add):
    x, ids = randn(2, 40, 32), randint(300, (1, 48))
    add("int8_first_token_zeroed", tokens(300, 32), ids, after(part(1, 0, zeros_like)), p.int8)
    add("int8_outputs_shrunk", mlp(32, 16), x[0], after(lambda y: y * 0.85), p.per_channel)
    fault = stored("_scale", lambda scale: scale * 2, 9)
    add("int8_channel_scale_doubled", nn.Linear(32, 96), x, fault, p.per_channel, late=True)
    fault = after(part(3, -1, zeros_like))
    add("static_last_column_zeroed", convnet(6), randn(1, 3, 40, 40), fault, p.static)
    add("static_feature_negated", mlp(32, 128), x[0], after(part(1, 70, torch.neg)), p.static)
    fault = after(part(1, -1, lambda y: y.roll(1, 1)))
    add("int4_last_token_repeats", mlp(32, 32), x, fault, p.int4, axes=(0, 1))
    net = Then(nn.Linear(32, 20, bias=False), lambda y: y / (y.abs().amax(-1, True) + 1e-5))
    fault = put("finish", lambda y: y / y.abs().amax(-1, True))
    add("int4_nan_on_silence", net, x[:1], fault, p.int4)


def ports(add):
    args = tuple(randn(3, 2, 8))

    def swap(name, outputs, names, *steps, args=args):
        add(name, Heads(*outputs.split()), args, renamed(**names), *steps)

    names = {"mean": "log_var", "log_var": "mean"}
    swap("mean_and_variance", "mean log_var z", names, renamed(z="sample"))
    swap("half_foreign_first", "z mean log_var", names, renamed(z="413"), p.half)
    names = {"red": "green", "green": "blue", "blue": "red"}
    swap("three_rotated", "red green blue alpha", names, renamed(alpha="out3"))
    names, one = {"low": "high", "high": "low"}, tuple(randn(3, 1, 6, 8))
    swap("two_foreign", "low mid high aux", names, renamed(mid="y1", aux="y3"), args=one)
    names = {"query": "key", "key": "query"}
    swap("inputs_swapped", "score", names, renamed(context="input.3"))


def nothing(add):
    def lone(name, net, args, fault=None, **options):
        fault = fault or after(lambda y: y * 3)
        add.files.append(File(p.NOTHING, name, net, args, fault, **options))

    x, ids = randn(2, 6, 8), randint(1, 50, (1, 7))
    # This mask marks the tokens in place of the padding.
    lone("ignore_inverted", tokens(50, 4), ids, ignore=lambda inputs: inputs["input"] >= 0)
    lone("ignore_whole_rows", mlp(8, 3), x, ignore=lambda i: torch.ones(len(i["input"])).bool())
    lone(
        "nan_in_the_domain",
        Then(nn.Identity(), torch.log),
        -0.1 - x.abs(),
        domains={"x": (-9, -0.1)},
    )
    net = Then(nn.Identity(), lambda y: y[y > 200])
    lone("no_peak_in_the_domain", net, x.clamp(-3, 3), domains={"x": (-3, 3)})
    net = Then(mlp(8, 3), lambda y: y[:, 16:])
    lone("shorter_than_the_warm_up", net, x, axes=(0, 1), dynamic_axes={"x": [0]})
    net = Then(mlp(8, 6), models.chaos(lambda y: (9 * y).sin(), 60))
    lone("chaos_against_zeros", net, x, after(zeros_like))
    net = Then(mlp(8, 6, nn.Tanh), models.chaos(lambda y: (7 * y).cos(), 70))
    lone("chaos_against_one_step", net, x[:1], put("finish", lambda y: (7 * y).cos()))


def bounds(add):
    def ramp(name, shape, axis, most, change):
        shapes = {"x": {axis: torch.export.Dim("size", max=most)}}
        fault = after(change, "positions")
        add(name, Ramp(axis), randn(shape), fault, axes=(axis,), dynamic_shapes=shapes)

    ramp("positions_as_int16", (1, 12, 2), 1, 40000, lambda i: i.short().long().abs())
    ramp("positions_overflow_half", (2, 12, 2), 1, 70000, lambda i: i + (i.half().isinf() * -i))
    ramp("cache_wraps", (1, 7, 2), 1, 262144, lambda i: i % 250000)
    ramp("last_position_wraps", (2, 9, 2), 1, 16384, lambda i: i % 16383)
    ramp("large_batch_wraps", (4, 2), 0, 6000, lambda i: i % 5000)
    ramp("wide_image_clamped", (1, 3, 10, 2), 2, 7680, lambda i: i.clamp(max=4095))


def tempting(add):
    """Right files that look wrong."""

    def right(name, *rest, **options):
        add.files.append(File(None, name, *rest, **options))

    x, image, ids = randn(4, 24), randn(2, 3, 12, 12), randint(200, (2, 9))
    right("optimised_convnet", convnet(5), image, p.optimised)
    right("optimised_tokens", tokens(200, 6), ids, p.optimised, p.anonymous, axes=(0, 1))
    right("half_folded_norm", convnet(5, -3), image, p.half)
    right("folded_scale", Adapted(lambda m: m.base * 1.02), x, p.optimised)
    right("folded_pruning_mask", Adapted(lambda m: m.base * m.keep), x, p.optimised)
    right("merged_lora", Adapted(lambda m: m.base + m.down @ m.up * 0.002), x, p.optimised)
    net = Adapted(lambda m: m.base + (m.down * (1 - m.keep)) @ m.up)
    right("lora_merged_into_three_rows", net, x, p.optimised)
    net = Then(mlp(24, 6), lambda y: torch.cat([y[:, :4] * 500, (y[:, 4:] * 9 - 20).sigmoid()], 1))
    right("tiny_probabilities_beside_boxes", net, x)
    right("half_tiny_probabilities", net, x, p.half)
    right("static_softmax", Then(mlp(24, 30), lambda y: (y * 3).softmax(-1)), x, p.static)
    right("half_labels", label(mlp(24, 5)), x, p.half)
    right("int8_tags", label(tokens(200, 3)), ids, p.per_channel)
    net = Then(mlp(24, 4), lambda y: torch.cat([y * 300, y - y.mean(1, True)], 1).cumsum(1))
    right("cancelling_columns", net, x)
    right("threshold_seldom_passed", Then(nn.Identity(), lambda y: y[y > 2.8]), x / 2)


class Kind:
    """Collects the files of one kind. A call adds a wrong file and its twin."""

    def __init__(self, kind):
        self.kind, self.files = kind, []

    def __call__(self, *args, **options):
        self.files += pair(self.kind, *args, **options)


def files():
    kinds = p.PART, p.WEIGHT, p.INSIDES, p.BRANCH, p.QUANTIZED, p.PORTS, p.NOTHING, p.BOUND, None
    makers = small_parts, weights, insides, branches, quantized, ports, nothing, bounds, tempting
    for kind, make in zip(kinds, makers, strict=True):
        torch.manual_seed(0)
        make(add := Kind(kind))
        yield from add.files

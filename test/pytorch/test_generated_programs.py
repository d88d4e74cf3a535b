"""Reading which buffers the launches of a generated program read and write."""

import random
import textwrap

import pytest
import torch

from tensortap.pytorch.compiled.launches import LaunchFinder

pytestmark = pytest.mark.quick


def uses(kernels, body):
    source = f"{kernels}\ndef call(args):\n{textwrap.indent(textwrap.dedent(body), '    ')}"
    return [
        ([each.value.buffer for each in launch.inputs], [e.value.buffer for e in launch.outputs])
        for launch in LaunchFinder(source, {"torch": torch}).launches
    ]


def triton(name, parameters, *lines):
    body = "".join(f"    {line}\n" for line in lines)
    return f"{name} = async_compile.triton('{name}', '''\ndef {name}({parameters}):\n{body}''')\n"


def test_a_cpp_kernels_outputs_are_in_the_order_of_their_last_stores():
    kernel = """k = async_compile.cpp_pybinding([], '''
extern "C" void kernel(float* in_out_ptr0, const float* in_ptr0, float* out_ptr1, const int64_t ks0)
{
    auto out_ptr0 = in_out_ptr0;
    auto tmp0 = at::vec::Vectorized<float>::loadu(in_ptr0 + x0, ks0);
    tmp0.store(out_ptr0 + x0);
    out_ptr1[x0] = tmp0;
    auto tmp1 = out_ptr0[x0];
    in_out_ptr0[x0] = tmp1;
}''')"""
    body = """
        buf0 = torch.ops.aten.sin.default(arg0_1)
        buf1 = buf0; del buf0  # reuse
        buf2 = empty_strided_cpu((s0, ), (1, ), torch.float32)
        k(buf1, arg0_1, buf2, s0)
    """
    assert uses(kernel, body)[1] == (["arg0_1"], ["buf2", "buf1"])


def test_atomic_sums_are_read_and_scratch_memory_is_left_out():
    kernels = triton("zero", "out_ptr0, xnumel, XBLOCK : tl.constexpr", "tl.store(out_ptr0 + x, 0)")
    kernels += triton(
        "add",
        "in_ptr0, out_ptr0, ws_ptr, xnumel",
        "tmp0 = tl.load(in_ptr0 + (x0), xmask)",
        "tl.store(ws_ptr + x0, tmp0)",
        "tl.atomic_add(out_ptr0 + (x0), tmp0, xmask, sem='relaxed')",
    )
    body = """
        with torch.cuda._DeviceGuard(0):
            buf0 = empty_strided_cuda((8, ), (1, ), torch.float32)
            zero.run(buf0, 8, stream=stream0)
            workspace_0 = empty_strided_cuda((64, ), (1, ), torch.uint8)
            add.run(arg0_1, buf0, workspace_0, 8, stream=stream0)
    """
    assert uses(kernels, body) == [([], ["buf0"]), (["arg0_1", "buf0"], ["buf0"])]


def test_a_users_triton_kernel_is_read_through_its_own_pointers():
    kernel = triton(
        "scale",
        "x, BLOCK: tl.constexpr, total, result",
        "place = total + offsets",
        "value = tl.load(x + offsets) + tl.load(place)",
        "tl.store(place, value)",
        "helper(result, value)",
    )
    body = """
        buf0 = empty_strided_cuda((8, ), (1, ), torch.float32)
        scale.run(arg0_1, arg1_1, buf0, 1, 1, 1, stream=stream0)
    """
    assert uses(kernel, body) == [(["arg0_1", "arg1_1"], ["arg1_1", "buf0"])]


def test_a_concatenation_is_an_input_only_once_all_its_parts_are_written():
    kernel = triton("copy", "in_ptr0, out_ptr0", "tl.store(out_ptr0 + x, tl.load(in_ptr0 + x))")
    for seed in range(50):
        chance = random.Random(seed)
        lines, expected = ["buf0 = empty_strided_cpu((9, ), (1, ), torch.float32)"], []
        unwritten = [f"buf{number}" for number in range(1, chance.randint(2, 6))]
        for part in unwritten:
            lines.append(f"{part} = reinterpret_tensor(buf0, (1, ), (1, ), 0)  # alias")
            if part != unwritten[-1] and chance.random() < 0.5:
                lines.append(f"extern_kernels.mm(arg0_1, arg0_1, out={part})")
                expected.append((["arg0_1", "arg0_1"], [part]))
        unwritten = [part for part in unwritten if all([part] != each[1] for each in expected)]
        chance.shuffle(unwritten)
        lines += [f"copy.run(buf0, {part})" for part in [*unwritten, "arg1_1"]]
        expected += [*(([], [part]) for part in unwritten), (["buf0"], ["arg1_1"])]
        assert uses(kernel, "\n".join(lines)) == expected, seed

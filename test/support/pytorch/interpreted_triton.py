"""Makes Inductor generate Triton kernels for the CPU, and runs them in Triton's interpreter.

The generated program is then of the form that a GPU would run, apart from its device's calls.
"""

import importlib.util
import inspect
import re
import types

BLOCK = 64


def use_interpreted_triton(monkeypatch, folder):
    """Triton reads TRITON_INTERPRET when it is imported, so set that before pytest starts."""
    import torch._inductor.async_compile
    import torch._inductor.codegen.triton
    import torch._inductor.config
    import torch.utils._triton

    monkeypatch.setattr(torch._inductor.config, "cpu_backend", "triton")
    monkeypatch.setattr(torch._inductor.config, "compile_threads", 1)
    monkeypatch.setattr(torch.utils._triton, "triton_hash_with_backend", lambda: "interpreter")
    monkeypatch.setattr(
        torch._inductor.async_compile.AsyncCompile,
        "triton",
        lambda _self, name, source, **_options: _load(name, source, folder),
    )


def _load(name, source, folder):
    path = folder / f"{name}_{abs(hash(source))}.py"
    source = re.sub(r"@triton_heuristics\..*?(?=@triton\.jit)", "", source, flags=re.DOTALL)
    source = source.replace("libdevice.", "tl.")  # The interpreter has no libdevice.
    path.write_text(re.sub(r"triton_helpers\.set_driver.*", "", source))
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    kernel = getattr(module, name)
    names = list(inspect.signature(kernel.fn).parameters)

    def run(*arguments, stream):
        assert not stream
        blocks = {each: BLOCK for each in names if each.endswith("BLOCK")}
        given = dict(zip(names, arguments, strict=False))
        grid = tuple(-(-given[n] // BLOCK) for n in ("xnumel", "ynumel") if n in given)
        kernel[grid](*arguments, **blocks)

    return types.SimpleNamespace(run=run)

"""AclGraphDumper, driven as vllm-ascend drives it, on a simulated GPU and on a stand-in NPU."""

import types

import pytest
import torch

from support.pytorch.rig import USE_NPU, describes, mlp
from support.pytorch.simulated_gpu import Gpu, Graph
from tensortap.pytorch import AclGraphDumper

LAYERS = [f"Module.{name}.forward.0" for name in ("0.Linear", "1.ReLU", "2.Linear")]
needs_python_backend = pytest.mark.skipif(
    not hasattr(torch._C, "_acc"), reason="this torch takes no Python backend"
)


class Engine:
    """Has one graph, which is warmed up and captured in a dummy pass."""

    def __init__(self, rig, library, kind, **settings):
        self.rig, self.reference = rig, mlp()
        self.model, self.static = mlp(), torch.zeros(3, 4)
        self.model.load_state_dict(self.reference.state_dict())
        if kind == "npu":
            exec(USE_NPU)
            self.model, self.static = self.model.cuda(), self.static.cuda()
            self.graph = torch.cuda.CUDAGraph()
            capture = torch.cuda.graph(self.graph)
        else:
            gpu = Gpu(library)
            gpu.debugger(rig, **settings).set_init_step(0)
            self.graph = Graph(gpu)
            capture = self.graph.capture()
        path = rig.folder / "config.json"
        self.dumper = AclGraphDumper(path if path.exists() else rig.config(**settings))
        self.dumper.start(types.SimpleNamespace(named_modules=self.model.named_modules))
        with torch.no_grad():
            self.model(self.static)
            with capture:
                self.output = self.model(self.static)
        self.dumper.step(dump=False)

    def serve(self, dump=True):
        batch = torch.randn(3, 4)
        self.static.copy_(batch)
        self.graph.replay()
        self.dumper.step(dump)
        assert torch.allclose(self.output.cpu(), self.reference(batch), atol=1e-6)
        return batch

    def has_recorded(self, step, batch):
        records, manifest = self.rig.records(step), self.rig.read("manifest", step)
        assert list(records) == LAYERS
        assert (manifest["complete"], manifest["unseen"]) == (True, [])
        assert describes(records[LAYERS[2]]["output"][0], self.output_for(batch))
        return describes(records[LAYERS[0]]["input_args"][0], batch)

    def output_for(self, batch):
        with torch.no_grad():
            return self.reference(batch)


@pytest.fixture(params=["gpu", pytest.param("npu", marks=needs_python_backend)])
def make_engine(request, rig, library):
    return lambda **settings: Engine(rig, library, request.param, level="L0", **settings)


@pytest.mark.quick
def test_each_real_pass_is_a_step_and_dummy_passes_leave_nothing(rig, make_engine):
    engine = make_engine(step=["1-9"])
    assert not hasattr(engine.dumper, "stop")
    batches = [engine.serve(dump) for dump in (True, True, False, True)]
    assert rig.folders() == ["step1/rank", "step2/rank"]
    assert not (rig.dump_path / "diverted").exists()
    assert engine.has_recorded(1, batches[1])
    assert engine.has_recorded(2, batches[3])


def test_dumping_is_switched_on_and_off_without_a_new_capture(rig, make_engine):
    engine, batches = make_engine(dump_enable=False), []
    for number, is_on in enumerate((False, True, False)):
        (rig.folder / "config.json").rename(rig.folder / f"old{number}.json")
        rig.config(level="L0", dump_enable=is_on)
        batches.append(engine.serve())
    assert rig.folders() == ["step1/rank"]
    assert engine.has_recorded(1, batches[1])


@needs_python_backend
def test_an_npu_graph_gives_the_records_of_eager_passes(rig, library):
    engine, batches = Engine(rig, library, "npu", level="mix"), torch.randn(2, 3, 4).cuda()
    for run in (lambda: engine.model(engine.static), engine.graph.replay):
        for batch in batches:
            with torch.no_grad():
                engine.static.copy_(batch)
                run()
        engine.dumper.step()
    eager, replayed = (rig.records(step) for step in range(2))
    assert len(eager) == 12
    assert list(eager) == list(replayed)
    for name, record in eager.items():
        ours, theirs = record["output"][0], replayed[name]["output"][0]
        assert (ours["Norm"], ours["Max"]) == (theirs["Norm"], theirs["Max"])
        assert ours["tensortap"]["sketch"] == theirs["tensortap"]["sketch"]


def test_the_level_is_l0_by_default_and_other_modules_begin_no_pass(rig):
    (config := rig.folder / "config.json").write_text(f'{{"dump_path": "{rig.dump_path}"}}')
    dumper, model, batch = AclGraphDumper(config), mlp(), torch.ones(4)
    dumper.start(model)
    model(batch)
    dumper.step()
    mlp()(batch)
    assert rig.folders() == ["step0/rank"]
    assert list(rig.records()) == LAYERS

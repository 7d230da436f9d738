"""Recording, replay, profiles, and where errors say that they come from."""

import collections
import gc
import html
import inspect
import json
import re
import traceback
import weakref

import pytest

import reprise as rp


def here(lines_ahead=0):
    return f"test_programs.py:{inspect.currentframe().f_back.f_lineno + lines_ahead}"


def profile_of(program, *inputs):
    profiler = rp.Profiler(program, warm_up=0)
    for _ in range(4):
        program(*inputs)
        inputs[0].device.wait()
    return profiler.report()


def test_a_fixed_body_is_recorded_once_for_each_shape(device):
    shapes = []

    def body(x):
        shapes.append(x.shape)
        return x * 2

    double = device.record(body, fixed_body=True)
    results = [double(device.tensor(values)) for values in ([1], [2], [3, 4], [5])]
    assert [result.tolist() for result in results] == [[2], [4], [6, 8], [10]]
    assert shapes == [(1,), (2,)]


@pytest.mark.parametrize("form", [tuple, list])
@pytest.mark.parametrize("count", [0, 1, 2])
def test_a_call_returns_the_form_that_the_body_does(cpu, form, count):
    program = cpu.record(lambda x: form(x + index for index in range(count)))
    for results in (program(cpu.tensor(0)), program(cpu.tensor(0))):
        assert type(results) is form
        assert [result.item() for result in results] == list(range(count))


def test_a_step_updates_state_and_keeps_values(device):
    total = device.zeros([])

    @device.record
    def add(x):
        rp.keep("before", total)
        rp.assign(total, total + x)

    assert add(device.tensor(2.0)) is None
    assert add.run([device.tensor(3.0)]) == []
    assert (add.kept("before").item(), total.item()) == (2, 5)


def test_a_step_writes_into_given_outputs(device):
    output = device.zeros([2])
    device.record(rp.relu).run_into([device.tensor([-1.0, 1.0])], [output])
    assert output.tolist() == [0, 1]


def test_options_reach_the_plan():
    device = rp.Device.open("cpu", plan_only=True)
    x = device.empty([64, 64])

    def plan(**options):
        return device.record(lambda x: rp.exp(rp.sin(x @ x)), **options).plan([x])

    assert plan().node_count == 2
    assert plan(without=[rp.Pass.fuse_elementwise, rp.Pass.recompute_cheap]).node_count == 3
    assert plan(without=rp.all_passes(), serial=True).arena_bytes >= plan().live_peak_bytes > 0
    assert "cast" in plan(autocast=rp.bfloat16, without=rp.all_passes()).text()
    assert plan().dot().startswith("digraph")
    with pytest.raises(rp.OutOfMemory):
        plan(memory_budget_bytes=1)
    with pytest.raises(rp.InvalidArgument, match="max_plans"):
        plan(max_plans=0)


def test_what_is_not_a_tensor_is_refused_on_the_way_in_and_out(cpu):
    with pytest.raises(TypeError, match="inputs must be tensors"):
        cpu.record(rp.relu)(1.0)
    with pytest.raises(TypeError, match=r"body must return .* not float"):
        cpu.record(lambda: {"loss": 1.0})()
    with pytest.raises(TypeError, match="not a key of type int"):
        cpu.record(len)({0: cpu.tensor(0)})
    with pytest.raises(TypeError, match="not a tensor"):
        cpu.record(rp.relu).plan(cpu.zeros([1]))
    endless = []
    endless.append(endless)
    with pytest.raises(TypeError, match="levels deep"):
        cpu.record(len)(endless)


@pytest.mark.parametrize("fixed_body", [False, True])
def test_dictionaries_go_in_and_out(device, fixed_body):
    @device.record(fixed_body=fixed_body)
    def step(batch, scale):
        results = {"difference": (batch["b"] - batch["a"][0]) * scale, "rest": (None, [], {})}
        return results | ({"mask": [batch["mask"]]} if "mask" in batch else {})

    for number in range(4):
        extra = {"mask": device.tensor(7)} if number % 2 else {}
        batch = {"b": device.tensor(number), "a": [device.tensor(1), None], **extra}
        results = step(batch, device.tensor(2))
        assert list(results) == ["difference", "rest", *extra]
        assert (results["difference"].item(), results["rest"]) == (2 * number - 2, (None, [], {}))
    assert results["mask"][0].item() == 7
    assert [x.item() for x in step.run([batch, device.tensor(1)])] == [2, 7]
    outer = device.record(lambda batch: step(batch, batch["b"])["difference"])
    assert outer(batch).item() == 6


def test_named_tuples_keep_their_fields(cpu):
    pair = collections.namedtuple("pair", "a b")
    step = cpu.record(lambda given: pair(b=given.a, a=given.b * 2))
    for number in range(3):
        result = step(pair(cpu.tensor(1), cpu.tensor(number)))
        assert (result.a.item(), result.b.item()) == (2 * number, 1)
    with pytest.raises(rp.InvalidArgument, match=r"a=.*, b=.*b=.*, a="):
        step(collections.namedtuple("pair", "b a")(*result))


def test_a_replay_never_mixes_up_keys(cpu):
    x, y = cpu.tensor([1]), cpu.tensor([5])
    step = cpu.record(lambda batch: {f"of {len(batch['a'])}": batch["a"] - batch["b"]})
    with pytest.raises(KeyError):
        step({"a": x, "misspelled": y})
    assert step({"a": x, "b": y})["of 1"].item() == -4
    for arguments in [[{"b": x, "a": y}], [{"a": x, "c": y}], [x, y]]:
        with pytest.raises(rp.InvalidArgument, match=r"for the arguments \(\{'a': .*, 'b': "):
            step(*arguments)
    with pytest.raises(rp.InvalidState, match=r"'of 1'.* now returns .*'of 2'"):
        step({"a": cpu.tensor([1, 2]), "b": y})
    assert step({"a": y, "b": x})["of 1"].item() == 4


def test_a_decorator_takes_the_options(cpu):
    @cpu.record(autocast=rp.bfloat16)
    def square(x):
        return x @ x

    assert square(cpu.zeros([2, 2])).dtype == rp.bfloat16
    with pytest.raises(TypeError, match="autocats"):
        cpu.record(autocats=rp.bfloat16)(rp.relu)
    with pytest.raises(TypeError, match="autocats"):
        cpu.record(body=rp.relu, autocats=rp.bfloat16)


@pytest.mark.parametrize("kind", [KeyError, KeyboardInterrupt])
def test_an_exception_in_a_body_reaches_the_caller_as_itself(device, kind):
    failures = [error := kind("from the body")]

    def body(x):
        with rp.Scope("left"):
            if failures:
                raise failures.pop()
        return x + 1

    program = device.record(body)
    with pytest.raises(kind) as caught:
        program(device.tensor(1))
    assert caught.value is error
    assert traceback.extract_tb(error.__traceback__)[-1].name == "body"
    assert [node.name for node in profile_of(program, device.tensor(1)).nodes] == ["add"]


def test_an_error_names_the_scope_and_the_python_line(device):
    x = device.zeros([2, 3])
    with pytest.raises(rp.InvalidArgument, match=rf'"a/b/matmul" \({here(1)}\)'), rp.Scope("a/b"):
        x @ x
    with pytest.raises(ValueError, match=here(1)):
        x + device.zeros([5])
    with pytest.raises(ValueError, match=here(1)):
        x.item()
    with pytest.raises(rp.InvalidState, match=here(1)):
        device.record(lambda x: x.item())(x[0, 0])


def test_errors_are_built_in_exceptions_too(tmp_path):
    with pytest.raises(RuntimeError, match="cuda:99") as absent:
        rp.Device.open("cuda:99")
    assert isinstance(absent.value, rp.DeviceUnavailable)
    with pytest.raises(OSError, match="missing") as missing:
        rp.Profile.load(tmp_path / "missing\udcff")
    assert isinstance(missing.value, rp.FileError) and isinstance(missing.value, rp.Error)


def test_nodes_carry_their_scopes_phases_and_lines(device):
    block = rp.Scope("block")

    def body(x):
        with block, block:
            x = rp.sin(x)
        with rp.Scope("host", rp.Phase.update, source=("/their/model.py", 7)), rp.Scope("inner"):
            x = rp.cos(x)
        return rp.exp(x)

    lines = here(-5), here(-2)
    nodes = profile_of(device.record(body, without=rp.all_passes()), device.zeros([4])).nodes
    assert [(node.name, node.phase, node.source) for node in nodes] == [
        ("block/block/sin", rp.Phase.forward, lines[0]),
        ("host/inner/cos", rp.Phase.update, "model.py:7"),
        ("exp", rp.Phase.forward, lines[1]),
    ]


def test_a_profile_has_the_same_figures_as_fields_and_in_its_file(device, tmp_path):
    profile = profile_of(device.record(lambda x: x @ x), device.zeros([32, 32]))
    (node,) = profile.nodes
    assert (profile.device, profile.steps, node.flops) == (device.id, 4, 2 * 32**3)
    assert node.reads == ["float32[32, 32]"] * 2
    assert node.time.alone.calls == profile.step.alone.calls > 0
    assert 0 < node.time.alone.median <= node.time.alone.p95
    profile.save(tmp_path / "profile.json")
    loaded = rp.Profile.load(tmp_path / "profile.json")
    assert json.loads(loaded.json()) == json.loads(profile.json())
    assert "matmul" in loaded.table() and repr(loaded) == loaded.render()
    assert "forward" in loaded.render(rp.ReportFormat.csv, by=rp.GroupBy.phase, top=1)


def test_a_profiler_that_is_off_times_nothing(device):
    program = device.record(rp.relu)
    profiler = rp.Profiler(program, warm_up=0, view=rp.View.alone)
    profiler.set_enabled(False)
    program(device.zeros([2]))
    with pytest.raises(rp.InvalidState):
        profiler.report()
    profiler.set_enabled(True)
    program(device.zeros([2]))
    assert [profile.step.alone.calls for profile in profiler.reports()] == [1]


def test_a_notebook_gets_the_page_in_a_frame_that_names_cannot_leave(cpu):
    def body(x):
        with rp.Scope('"></iframe>{0}'):
            return x + 1

    profile = profile_of(cpu.record(body), cpu.zeros([2]))
    frame = re.fullmatch(r'<iframe [^<>]* srcdoc="([^"<>]*)"></iframe>', profile._repr_html_())
    assert html.unescape(frame[1]) == profile.render(rp.ReportFormat.html)


def test_a_model_that_holds_its_own_program_is_collected(device):
    class Model:
        def __init__(self):
            self.weight = rp.parameter(device, "weight", [4])
            self.optimizer = rp.Sgd([self.weight], schedule=self.schedule)
            self.inner = device.record(self.log)
            self.step = device.record(self.body)
            self.plan = self.step.plan([])

        def schedule(self, step):
            return step + 1

        def log(self):
            device.exec("log", lambda _: self, reads=[self.weight])

        def body(self):
            self.inner()
            self.optimizer.step([self.weight])

    model = Model()
    step, alive = model.step, weakref.ref(model)
    del model
    gc.collect()
    step()
    assert alive() is not None
    del step
    gc.collect()
    assert alive() is None
    assert device.memory().usage("weights").live_bytes == 0

"""A recorded step leaves weights, state and gradients as the eager one does."""

import copy
import functools
import io
from types import SimpleNamespace

import pytest
import torch
from against_eager import assert_close
from recorded_twin import Twins, batch, classifier, training
from torch import nn, optim
from torch.nn import functional as fn
from torch.optim import lr_scheduler as schedulers
from torch.utils.checkpoint import checkpoint

import reprise as rp
import reprise.torch

NATIVE = {
    "sgd": lambda x: optim.SGD(x, 0.1),
    "momentum": lambda x: optim.SGD(x, 0.1, momentum=0.9, weight_decay=0.1, foreach=True),
    "nesterov": lambda x: optim.SGD(x, 0.01, momentum=0.9, nesterov=True, maximize=True),
    "adam": lambda x: optim.Adam(x, 0.01, betas=(0.0, 0.9), weight_decay=0.1),
    "amsgrad": lambda x: optim.Adam(x, 0.01, amsgrad=True, maximize=True, foreach=True),
    "adamw": lambda x: optim.AdamW(x, 0.01, weight_decay=0.3, fused=True),
    "tensor rate": lambda x: optim.AdamW(x, torch.tensor(0.01), foreach=False),
    "groups": lambda x: optim.AdamW([{"params": [w], "lr": w.dim() / 100} for w in x], eps=1e-3),
}
OTHERS = {
    "rmsprop": lambda x: optim.RMSprop(x, 0.01, momentum=0.5, eps=1e-3),
    "adafactor": lambda x: optim.Adafactor(x),
    "dampened": lambda x: optim.SGD(x, 0.1, momentum=0.9, dampening=0.5),
}


@pytest.mark.parametrize("name", NATIVE)
def test_sgd_and_adam_are_nodes_of_the_step(device_name, name):
    twins = Twins(lambda: training(device_name, NATIVE[name]))
    with reprise.torch.coverage() as covered:
        for _ in range(6):
            twins(*batch(device_name))
    assert covered.lowered["sgd"] + covered.lowered["adam"] == 4
    assert twins.recorded.trace_count == covered.programs == 1


@pytest.mark.parametrize("name", OTHERS)
def test_any_other_optimizer_runs_after_the_graph(device_name, name):
    twins = Twins(lambda: training(device_name, OTHERS[name]))
    for _ in range(5):
        twins(*batch(device_name))


def test_a_rate_on_the_device_is_read_there(gpu_name):
    def make(weights):
        return optim.Adam(weights, torch.tensor(0.01, device=gpu_name), capturable=True)

    twins = Twins(lambda: training(gpu_name, make))
    for _ in range(3):
        twins(*batch(gpu_name))
        twins.both(lambda side: side.optimizer.param_groups[0]["lr"].mul_(2))
    assert twins.recorded.trace_count == 1


SCHEDULERS = {
    "cosine": lambda x: schedulers.CosineAnnealingLR(x, 10),
    "one cycle": lambda x: schedulers.OneCycleLR(x, 0.1, total_steps=10),
    "lambda": lambda x: schedulers.LambdaLR(x, lambda step: step / 5),
    "sequence": lambda x: schedulers.SequentialLR(
        x, [schedulers.LinearLR(x, total_iters=3), schedulers.ExponentialLR(x, 0.5)], [3]
    ),
}


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_scheduler_costs_no_new_trace(device_name, name, inside):
    def make():
        side = training(device_name)
        side.schedule, plain = SCHEDULERS[name](side.optimizer), side.step
        if inside:
            side.step = lambda *given: (plain(*given), side.schedule.step())
        return side

    twins = Twins(make)
    for _ in range(8):
        twins(*batch(device_name))
        if not inside:
            twins.both(lambda side: side.schedule.step())
    assert twins.recorded.trace_count == 1
    assert twins.ours.schedule.get_last_lr() == twins.eager.schedule.get_last_lr()


def test_a_rate_that_the_step_sets_holds_for_that_step(device_name):
    def make():
        side = training(device_name)
        plain = side.step

        def step(x, labels, rate):
            for group in side.optimizer.param_groups:
                group["lr"] = rate / 2
            return plain(x, labels)

        side.step = step
        return side

    twins = Twins(make)
    for step in range(8):
        twins(*batch(device_name), 0.01 * (step + 1))
    assert twins.recorded.trace_count <= 3
    assert twins.ours.optimizer.param_groups[0]["lr"] == pytest.approx(0.04)


@pytest.mark.parametrize("name", ["adam", "adamw", "momentum", "rmsprop"])
@pytest.mark.parametrize("clips", [False, True])
def test_a_scaler_skips_the_steps_that_overflow(device_name, name, clips):
    def make():
        side = training(device_name, (NATIVE | OTHERS)[name])
        side.scaler = scaler = torch.amp.GradScaler(device_name.split(":")[0], growth_interval=2)

        def step(x, labels):
            side.optimizer.zero_grad()
            scaler.scale(fn.cross_entropy(side.model(x), labels)).backward()
            if clips:
                scaler.unscale_(side.optimizer)
                nn.utils.clip_grad_norm_(side.model.parameters(), 0.1)
            scaler.step(side.optimizer)
            scaler.update()

        side.step = step
        return side

    twins = Twins(make)
    for factor in (1, 1, torch.inf, 1, torch.nan, 1, 1, 1):
        x, labels = batch(device_name)
        twins(x * factor, labels)
        assert twins.ours.scaler.state_dict() == twins.eager.scaler.state_dict()
    assert twins.recorded.trace_count == 1


@pytest.mark.parametrize("clip", ["norm", "max", "value"])
def test_clipping_sees_every_gradient(device_name, clip):
    def make():
        side = training(device_name, NATIVE["sgd"])

        def step(x, labels):
            fn.cross_entropy(side.model(x), labels).backward()
            weights = side.model.parameters()
            if clip == "value":
                norm = nn.utils.clip_grad_value_(weights, 0.01)
            else:
                norm = nn.utils.clip_grad_norm_(weights, 0.05, 2 if clip == "norm" else "inf")
            side.optimizer.step()
            side.model.zero_grad()
            return norm

        side.step = step
        return side

    twins = Twins(make)
    for _ in range(3):
        twins(*batch(device_name))
    assert twins.recorded.trace_count == 1


def gradients_of(side):
    return [weight.grad for weight in side.model.parameters()]


@pytest.mark.parametrize("to_none", [False, True])
def test_gradients_accumulate_over_calls(device_name, to_none):
    def make():
        side = training(device_name)

        def step(x, labels, updates):
            for part in (slice(4), slice(4, None)):
                fn.cross_entropy(side.model(x[part]), labels[part]).backward()
            if updates:
                side.optimizer.step()
                side.optimizer.zero_grad(to_none)

        side.step = step
        return side

    twins = Twins(make)
    for step in range(9):
        twins(*batch(device_name), step % 3 == 2)
        assert_close(gradients_of(twins.ours), gradients_of(twins.eager))
    assert twins.recorded.trace_count == 3


def test_a_gradient_that_is_held_is_not_overwritten(device_name):
    model = classifier(device_name)
    step = reprise.torch.record(lambda x: model(x).sum().backward())
    held, expected = [], []
    for _ in range(3):
        model.zero_grad()
        step(batch(device_name)[0])
        held.append(model[0].weight.grad[0])
        expected.append(held[-1].clone())
    assert_close(held, expected, 0)


def test_a_gradient_that_was_not_kept_says_how_to_keep_it(device_name):
    twins = Twins(lambda: training(device_name))
    twins(*batch(device_name))
    gradient = twins.ours.model[0].weight.grad
    for use in (torch.norm, torch.Tensor.cpu, lambda x: x.tolist(), lambda x: x[0]):
        with pytest.raises(rp.InvalidState, match="keep_gradients=True"):
            use(gradient).sum()
    with pytest.raises(rp.InvalidState, match="keep_gradients=True"):
        twins.ours.model(batch(device_name)[0]).sum().backward()
    twins.ours.optimizer.zero_grad(set_to_none=False)
    assert all(x.count_nonzero() == 0 for x in gradients_of(twins.ours))

    twins = Twins(lambda: training(device_name), keep_gradients=True)
    for _ in range(2):
        twins(*batch(device_name))
        assert_close(gradients_of(twins.ours), gradients_of(twins.eager))


def test_a_step_that_never_zeroes_is_told_to_keep_its_gradients(device_name):
    side = training(device_name)

    @reprise.torch.record
    def step(x):
        side.model(x).sum().backward()
        side.optimizer.step()

    step(batch(device_name)[0])
    with pytest.raises(rp.InvalidState, match=r"zero_grad.*keep_gradients"):
        step(batch(device_name)[0])


@pytest.mark.parametrize("name", ["adam", "adamw"])
def test_eager_steps_saving_and_loading_come_between(device_name, name):
    twins = Twins(lambda: training(device_name, NATIVE[name]))
    twins(*batch(device_name))
    given = batch(device_name)
    twins.eager.step(*given), twins.recorded.__wrapped__(*given)
    twins(*batch(device_name))
    file = io.BytesIO()
    torch.save([twins.ours.model.state_dict(), twins.ours.optimizer.state_dict()], file)
    twins(*batch(device_name))

    def load(side):
        weights, state = torch.load(io.BytesIO(file.getvalue()))
        side.model.load_state_dict(weights)
        side.optimizer.load_state_dict(state)

    twins.both(load)
    for _ in range(2):
        twins(*batch(device_name))
    assert twins.ours.optimizer.state_dict()["state"][0]["step"] == 5
    assert_close(
        copy.deepcopy(twins.ours.model).cpu().state_dict(),
        twins.eager.model.cpu().state_dict(),
        1e-4,
    )


class Tied(nn.Module):
    def __init__(self, device, dtype=torch.float32):
        super().__init__()
        self.frozen, self.first, self.second = (nn.Linear(6, 6) for _ in range(3))
        self.unused, self.norm = nn.Linear(2, 2), nn.BatchNorm1d(6)
        self.second.weight = self.first.weight
        self.frozen.requires_grad_(False)
        self.to(device, dtype)

    def forward(self, x):
        x = self.frozen(x.to(self.frozen.weight.dtype))
        return self.second(self.norm(self.first(x).tanh())).float()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_frozen_tied_unused_and_narrow_weights(device_name, dtype):
    twins = Twins(
        lambda: training(device_name, NATIVE["momentum"], lambda device: Tied(device, dtype)),
        1e-4 if dtype == torch.float32 else 0.1,
    )
    for _ in range(3):
        twins(*batch(device_name))
    assert twins.ours.model.unused.weight.grad is None


def test_autocast_around_the_call_or_inside_it(device_name):
    twins = Twins(lambda: training(device_name, NATIVE["sgd"]), 2e-2)
    for enabled in (False, True, False, True):
        with torch.autocast(
            device_name.split(":")[0], torch.bfloat16, enabled, cache_enabled=False
        ):
            twins(*batch(device_name))
    assert twins.recorded.trace_count == 2


@pytest.mark.parametrize("fallback_random", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_repeats_its_mask_and_each_step_has_a_new_one(
    device_name, reentrant, fallback_random
):
    weight = torch.ones(64, 64, device=device_name, requires_grad=True)

    @reprise.torch.record(fallback_random=fallback_random)
    def step(x):
        weight.grad = None
        y = checkpoint(
            lambda w: (fn.dropout(w * x, 0.5) * w).square(), weight, use_reentrant=reentrant
        )
        y.sum().backward()
        return y.detach()

    masks = []
    for seed in (0, 1, 0):
        torch.manual_seed(seed)
        y = step(torch.ones(64, device=device_name))
        assert_close(weight.grad, 4 * y)
        masks.append(y != 0)
    assert 0.4 < masks[0].float().mean() < 0.6
    assert torch.equal(masks[0], masks[2]) and not torch.equal(masks[0], masks[1])


def test_a_closure_and_hooks_of_the_optimizer_are_part_of_the_step(device_name):
    def make():
        side = training(device_name)

        def closure(x):
            side.optimizer.zero_grad()
            (loss := side.model(x).square().mean()).backward()
            return loss

        side.step = lambda x: side.optimizer.step(lambda: closure(x)).detach()
        return side

    def shrink(optimizer, *_):
        optimizer.param_groups[0]["params"][0].data.mul_(0.5)

    twins = Twins(make)
    twins(batch(device_name)[0])
    twins.both(lambda side: side.optimizer.register_step_post_hook(shrink))
    for _ in range(2):
        twins(batch(device_name)[0])


def test_two_optimizers_take_turns_and_an_average_follows(device_name):
    def make():
        side = training(device_name)
        critic, average = nn.Linear(3, 1).to(device_name), copy.deepcopy(side.model)
        other, generator = optim.RMSprop(critic.parameters(), 1e-3, eps=1e-3), side.model
        side.model = nn.ModuleList([generator, critic, average])

        def step(x):
            other.zero_grad()
            critic(generator(x).detach()).square().mean().backward()
            other.step()
            critic.weight.data.clamp_(-0.3, 0.3)
            side.optimizer.zero_grad()
            critic.requires_grad_(False)
            critic(generator(x)).mean().backward()
            critic.requires_grad_(True)
            side.optimizer.step()
            with torch.no_grad():
                torch._foreach_lerp_(list(average.parameters()), list(generator.parameters()), 0.1)

        side.step = step
        return side

    twins = Twins(make)
    for _ in range(4):
        twins(batch(device_name)[0])
    assert twins.recorded.trace_count == 1


def test_a_backward_pass_may_add_to_a_gradient_that_was_not_kept(device_name):
    """As a generator's pass does to its discriminator."""

    def make():
        model = torch.nn.Sequential(torch.nn.Linear(6, 6), torch.nn.Linear(6, 1)).to(device_name)
        optimizers = [torch.optim.Adam(layer.parameters(), 0.01) for layer in model]

        def step(x):
            for optimizer, sign in zip(optimizers, (1, -1), strict=True):
                optimizer.zero_grad()
                (model(x).tanh().mean() * sign).backward()
                optimizer.step()

        return SimpleNamespace(model=model, step=step)

    twins = Twins(make)
    for _ in range(3):
        twins(batch(device_name)[0])
    assert twins.ours.model.cpu().share_memory()[0].weight.is_shared()


def test_a_step_may_start_by_zeroing_gradients_that_were_not_kept(device_name):
    def make():
        side = training(device_name)
        side.optimizer.zero_grad = functools.partial(side.optimizer.zero_grad, set_to_none=False)
        return side

    twins = Twins(make)
    for _ in range(3):
        twins(*batch(device_name))


def test_another_optimizer_leaves_gradients_zeroed_in_place(device_name):
    def make():
        side = training(device_name, torch.optim.RMSprop)

        def step(x, updates):
            side.model(x).square().mean().backward()
            if updates:
                side.optimizer.step()
                side.optimizer.zero_grad(set_to_none=False)

        side.step = step
        return side

    twins = Twins(make, 1e-3)
    for number in range(6):
        twins(batch(device_name)[0], number % 2 == 1)

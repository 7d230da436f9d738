"""The reason for a slow path reaches the profile that joins the backend's programs."""

import json

import reprise as rp
from reprise.torch._joined_profile import JoinedProfile


def test_a_joined_profile_keeps_the_slow_paths_of_its_parts(device_name, tmp_path):
    device = rp.Device.open(device_name)
    step = device.record(rp.tanh)
    profiler = rp.Profiler(step, warm_up=0)
    step.run([device.zeros([8])])
    device.wait()
    parts = [json.loads(profiler.report().json()) for _ in range(2)]
    parts[1]["nodes"][0] |= {"slow_path": "no kernel", "source": "other.py:1"}
    joined = JoinedProfile()
    for place, part in enumerate(parts):
        joined.add_place(place, place - 1 if place else None)
        joined.add_stage(place, part, 1, None)
    (tmp_path / "step.json").write_text(json.dumps(joined.as_json(1, device_name, [])))

    profile = rp.Profile.load(tmp_path / "step.json")
    assert [node.slow_path for node in profile.nodes] == ["", "no kernel"]
    assert "no kernel; most in tanh#2" in profile.table()

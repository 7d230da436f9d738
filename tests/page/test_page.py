"""Each test opens one page and does several things in it, since opening one is the costly part."""

import made_up
import pytest
from selenium.webdriver import Keys

CANVAS = "#timeline-canvas"


def fact(page, term):
    return dict(zip(page.texts("#detail dt"), page.texts("#detail dd"), strict=True))[term]


def search(page, words):
    page.run("document.getElementById('search').select()")
    page.press("#search", words or Keys.BACKSPACE)


def test_the_page_leads_with_the_three_largest_savings_and_names_each_view(show):
    page = show(made_up.small_step())
    assert page.texts("section h2")[0] == "Largest savings"
    assert page.texts(".card .name") == ["block/norm", "block/up/linear", "adamw/step"]
    assert page.texts(".card .amount b") == ["98.0 µs", "79.0 µs", "38.0 µs"]
    assert page.texts(".card .verdict")[1] == "compute-bound:417 TFLOP/s of 750 TFLOP/s"
    assert page.texts("#step-figures b") == ["1.00 ms", "980 µs", "60.0 µs", "20.0 µs", "5.00 µs"]
    assert page.texts("section header .view") == ["alone", "as run", "alone", "alone", "the plan"]
    assert "starts are inferred" in page.text("#timeline-about")

    assert page.texts("#memory-figures b") == ["13.0 MiB", "14.0 MiB", "1.00 MiB", "64.0 MiB"]
    assert page.texts("#peak-rows td:first-child") == ["hidden", "normed", "weight gradient"]
    assert page.texts("#peak-rows code")[:2] == ["model.cpp:11", "norm.cpp:7"]

    page.look_at_every_plot()
    assert "Redistribution and use in source and binary forms" in page.driver.page_source
    page.run("fetch('data:,').catch(() => {})")
    page.wait_until(page.faults)
    assert page.run("return faults.splice(0)")[0].startswith("blocked")


def test_the_page_of_a_job_shows_exposed_communication_and_the_slowest_rank(show):
    nodes = [
        made_up.node("work", "matmul", 15),
        made_up.node("sum", "all_reduce", 20, lane=1, communicates=True),
    ]
    page = show(made_up.profile(nodes, ranks=[{"work_us": 10}, {"work_us": 30}], rank=1))
    assert {"10.0 µs", "1 of 2"} <= set(page.texts("#step-figures b"))
    assert "40.0 µs in all" in page.text("#step-figures")


def test_a_node_selected_anywhere_is_selected_everywhere(show):
    page = show(made_up.small_step())
    page.click(".card[href='#node-2']")
    assert page.selected_name() == "block/up/linear"
    assert page.texts(".card[aria-current=true] .name") == ["block/up/linear"]
    assert page.texts(".row[aria-selected=true] bdi") == ["linear"]
    assert page.texts("#peak [aria-current=true] td:first-child") == ["hidden"]
    assert page.plot_selection("compute-plot")["x"] == [2500]
    assert page.plot_selection("bandwidth-plot")["x"] == [30e6]
    assert page.plot_selection("live-plot")["left"] == [2]
    assert page.plot_selection("arena-plot")["bottom"] == [6]
    for text in ["model.cpp:11", "block/up/relu", "gemm_128x256", "bfloat16[64, 512]"]:
        assert text in page.texts("#detail bdi")
    assert fact(page, "Slack") == "none: on the critical path"

    # The lowest of the backward bars is the one in the second lane.
    x, y = page.timeline_pixels("backward")[-1]
    outline_before = max(y for _, y in page.timeline_pixels("selected"))
    page.point_at(CANVAS, x - 10, y - 5).click().perform()
    assert page.selected_name() == "block/up/linear/grad_weight"
    assert outline_before < y <= max(y for _, y in page.timeline_pixels("selected"))
    assert fact(page, "Slack") == "240 µs"
    page.click("#detail a.node")
    assert page.selected_name() == "block/up/linear"

    page.point_in_plot("compute-plot", 7500, 600e12).click().perform()
    assert page.selected_name() == "block/up/linear/grad_input"
    page.point_in_plot("arena-plot", 0.5, 1).click().perform()
    assert page.selected_name() == "embed"
    page.click("#peak-rows a", "weight gradient")
    assert page.selected_name() == "block/up/linear/grad_weight"

    page.press("#tree", Keys.ESCAPE)
    assert page.selected_name() == ""
    assert page.timeline_pixels("selected") == []
    assert page.plot_selection("compute-plot")["x"] == []


def test_dotted_module_paths_nest_in_the_tree(show):
    times = {"net.layers.0/linear": 90, "net.layers.1/linear": 60, "net.norm/add.Tensor": 30}
    page = show(made_up.profile([made_up.node(name, "add", us) for name, us in times.items()]))
    assert page.row_labels() == ["net", "layers", "0", "linear", "1", "norm"]
    page.click(".row bdi", "layers")
    page.click(".row bdi", "norm")
    assert page.row_labels() == ["net", "layers", "norm", "add.Tensor"]


def test_the_tree_unfolds_sorts_regroups_and_searches(show):
    page = show(made_up.small_step())
    assert page.row_labels() == ["block", "up", "norm", "adamw", "(no scope)"]
    page.click(".row bdi", "up")
    assert page.row_labels()[2:5] == ["linear", "linear/grad_input", "linear/grad_weight"]
    page.click("#tree-head button", "Median")
    page.click("#tree-head button", "Median")
    assert page.row_labels()[:5] == ["(no scope)", "adamw", "block", "norm", "up"]
    assert page.text("[aria-sort=ascending]") == "Median"

    page.click("#group-by span", "op")
    page.click("#tree-head button", "Name")
    assert page.row_labels() == ["adamw", "gather", "layer_norm", "matmul"]
    assert page.texts(".row .median")[-1] == "360 µs"
    page.click("#view-choice span", "as run")
    assert page.texts(".row .median")[-1] == "720 µs"
    assert page.text("#tree-view") == "as run"

    search(page, "MATMUL grad")
    assert page.row_labels() == ["block/up/linear/grad_input", "block/up/linear/grad_weight"]
    assert page.text("#tree-status").startswith("2 nodes found: 360 µs as run")
    assert page.timeline_pixels("update") == []
    search(page, "gemm_128")
    assert page.row_labels() == ["block/up/linear"]
    search(page, ".*")
    assert page.text("#tree-status") == "No node matches"
    search(page, "")
    assert "matmul" in page.row_labels()
    assert page.timeline_pixels("update") != []

    page.click("#group-by span", "phase")
    page.click(".total", "117\u00a0µsmatmul, 3 nodes")
    assert page.row_labels()[3:5] == ["matmul", "block/up/linear"]


def test_the_timeline_and_the_plots_zoom(show):
    page = show(made_up.small_step(), "#node-0")
    assert page.text("#timeline-range") == "1.00 ms"
    assert page.timeline_pixels("idle") != []
    page.click("#zoom-in")
    assert page.text("#timeline-range") == "500 µs from 10.0 µs"
    assert page.timeline_pixels("idle") == []
    page.point_at(CANVAS, 900, 100).click_and_hold().move_by_offset(-890, 0).release().perform()
    assert page.text("#timeline-range") != "500 µs from 10.0 µs"
    assert page.selected_name() == "embed"
    page.click(".card[href='#node-5']")
    assert page.text("#timeline-range") == "500 µs from 500 µs"
    page.click("#zoom-all")
    assert page.text("#timeline-range") == "1.00 ms"
    page.point_at(CANVAS, 500, 100).perform()
    page.turn_wheel_with_control(CANVAS, -100)
    page.wait_until(lambda: "from" in page.text("#timeline-range"))

    page.look_at_plot("live-plot")
    drag = page.point_in_plot("arena-plot", 2, 5).click_and_hold()
    drag.move_by_offset(80, 0).move_by_offset(80, 0).release().perform()
    page.wait_until(lambda: page.plot_range("live-plot")[0] > 0)
    assert page.plot_range("live-plot") == page.plot_range("arena-plot")
    assert page.plot_range("live-plot") == pytest.approx([2, 3], abs=0.2)
    page.click("#memory-reset")
    assert page.plot_range("live-plot") == [0, 6]
    page.click("#memory-axis span", "time")
    assert page.plot_range("arena-plot") == [0, 1000]


def test_the_keyboard_alone_is_enough_in_a_narrow_window_and_either_theme(show):
    page = show(made_up.small_step(), width=700)
    assert page.selected_name() == ""
    page.press("#tree", Keys.RIGHT, Keys.DOWN, Keys.DOWN)
    assert page.selected_name() == "block/norm"
    page.press("#tree", Keys.LEFT, Keys.LEFT)
    assert page.row_labels() == ["block", "adamw", "(no scope)"]
    page.press("#tree", "/", "grad_input", Keys.ENTER)
    assert page.selected_name() == "block/up/linear/grad_input"
    page.press(CANVAS, Keys.DOWN)
    assert page.selected_name() == "block/up/linear/grad_weight"
    page.press(CANVAS, "f")
    assert page.text("#timeline-range") == "360 µs from 450 µs"
    page.press(CANVAS, "]", "]")
    assert page.selected_name() == "block/norm"
    page.press("#bandwidth-plot", Keys.RIGHT)
    assert page.selected_name() == "block/up/linear"

    background = page.find("body").value_of_css_property("background-color")
    page.look_at_every_plot()
    page.press("#theme", Keys.ENTER)
    page.look_at_every_plot()
    assert page.find("body").value_of_css_property("background-color") != background
    assert page.timeline_pixels("selected") != []
    assert page.texts(".plot > *") == [""] * 4

    page.resize(360, 700)
    assert page.run("return document.body.scrollWidth <= document.documentElement.clientWidth")


def test_names_stay_text(show):
    names = [
        "</script><script>faults.push('ran')</script>",
        "<!--<script>",
        "<img src=x onerror=faults.push('ran')>",
        "__proto__",
        "constructor",
        "a \"b\", 'c' \\ &amp; ${d} @e <b>g</b>",
        "two\nlines\r\n\u2028",
        "=1+1",
        "$$f^2$$",
        "名前 שלום \u202e🙂",
    ]
    page = show(made_up.named(names))
    assert page.texts(".card .name") == names[:3]
    assert page.texts("#notes li") == names
    assert page.text("h1") == " ".join(names)

    page.click("#group-by span", "op")
    assert sorted(page.row_labels()) == sorted(names)
    page.click("#group-by span", "node")
    page.press("#tree", Keys.HOME)
    for name in names:
        assert page.selected_name() == name
        assert page.texts("#detail code") == [name] * 5
        assert page.texts("#detail .part > p > bdi") == [name]
        page.press("#tree", Keys.DOWN)

    page.point_in_plot("arena-plot", 9.5, 2.5).perform()
    assert page.text("#tooltip .name") == names[2]
    page.point_in_plot("compute-plot", 1e9 / 3e6, 1e13).perform()
    assert page.text("#tooltip .name") == names[0]
    page.point_at(CANVAS, *page.timeline_pixels("forward")[-1]).perform()
    assert page.text("#tooltip .name") == names[-1]
    search(page, "slow path __proto__")
    assert page.row_labels() == ["__proto__"]
    assert page.run("return document.querySelectorAll('script, img').length") == 3


def test_ten_thousand_nodes_make_no_more_than_a_screenful_of_elements(show):
    page = show(made_up.long_step(10_000))
    page.click("#group-by span", "node")
    page.click("#tree-head button", "Name")
    assert page.find("#tree").get_attribute("aria-rowcount") == "10001"
    page.press("#tree", Keys.END)
    assert page.selected_name() == page.row_labels()[-1] == "block99/part9/op9999"
    page.look_at_every_plot()
    assert page.element_count() < 2500
    search(page, "op5000")
    assert page.row_labels() == ["block50/part0/op5000"]


def test_a_cpu_profile_with_one_view_and_no_ceilings_claims_no_savings(show):
    profile = made_up.small_step() | {
        "device": "cpu",
        "launch_gap_us": 0,
        "starts_measured": True,
        "ceilings": {"bytes_per_second": 0, "flops_per_second": {}},
    }
    for timed in [profile, *profile["nodes"]]:
        timed["views"]["alone"] = made_up.timing(0, calls=0)
    for node in profile["nodes"]:
        node["median_us"] = node["views"]["as_run"]["median_us"]
    page = show(profile)
    assert page.text("#savings-title") == "Slowest nodes"
    assert page.texts(".card .amount b") == ["360 µs", "300 µs", "200 µs"]
    assert "Saving" not in page.texts("#tree-head button, #detail dt")
    assert "alone" not in page.texts("main .view, #view-choice span, #detail th")
    assert "inferred" not in page.text("#timeline-about")
    assert page.plot_selection("compute-plot")["x"] == [2500]


@pytest.mark.parametrize("node_count", [0, 1])
def test_a_profile_with_nothing_timed_says_so(show, node_count):
    untimed = {"alone": made_up.timing(0, calls=0), "as_run": made_up.timing(0, calls=0)}
    nodes = [made_up.node("idle", "closure", 0, bytes=0, views=untimed)] * node_count
    page = show(made_up.profile(nodes, views=untimed, steps=0))
    assert page.text("#timeline .empty") == page.text("#savings .empty") == "No node was timed."
    assert len(page.row_labels()) == 2 * node_count
    for nonsense in ["NaN", "undefined", "Infinity", "null"]:
        assert nonsense not in page.text(".columns")

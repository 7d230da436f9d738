"""Firefox, and a report page in it as a user meets it."""

import json
import subprocess
from pathlib import Path

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.command import Command
from selenium.webdriver.support.ui import WebDriverWait

PATIENCE_SECONDS = 120

# Runs before the page's own scripts. A request that the page's policy blocks is a fault too.
WATCH_FOR_FAULTS = """() => {
  window.faults = [];
  addEventListener("error", (event) => faults.push(event.message));
  addEventListener("unhandledrejection", (event) => faults.push(String(event.reason)));
  addEventListener("securitypolicyviolation", (event) => {
    faults.push(`blocked ${event.blockedURI}`);
  });
  console.warn = console.error = (...parts) => faults.push(parts.join(" "));
  new PerformanceObserver((list) => {
    for (const entry of list.getEntries()) faults.push(`requested ${entry.name}`);
  }).observe({ type: "resource" });
}"""

PLOT_VIEW = "const view = [...Bokeh.index].find((each) => each.el.parentNode.id === arguments[0]);"


def start_firefox(prefix):
    """`prefix` is the conda environment that holds Firefox and geckodriver."""
    options = webdriver.FirefoxOptions()
    options.binary_location = str(prefix / "bin/FirefoxApp/firefox")
    options.add_argument("--headless")
    options.enable_bidi = True
    # With no mouse, it would be taken for a touch screen.
    options.set_preference("ui.primaryPointerCapabilities", 6)
    service = webdriver.FirefoxService(
        executable_path=str(prefix / "bin/geckodriver"),
        env={"LD_LIBRARY_PATH": str(prefix / "lib"), "HOME": str(Path.home())},
    )
    driver = webdriver.Firefox(options=options, service=service)
    driver.script.pin(WATCH_FOR_FAULTS)
    return driver


def stop_firefox(driver):
    """`driver.quit()` would first wait ten seconds for the thread that reads its web socket."""
    driver.execute(Command.QUIT)
    driver.service.stop()


def write_page(tool, profile, folder):
    source, page = folder / "profile.json", folder / "profile.html"
    source.write_text(json.dumps(profile))
    subprocess.run([tool, "report", source, "--format", "html", "-o", page], check=True)
    return page


class Page:
    def __init__(self, driver, address, width=1440, height=900):
        self.driver = driver
        driver.get("about:blank")
        self.resize(width, height)
        driver.get(address)
        self.wait_for_paint()

    def resize(self, width, height):
        self.driver.browsing_context.set_viewport(
            context=self.driver.current_window_handle, viewport={"width": width, "height": height}
        )

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def wait_until(self, condition):
        WebDriverWait(self.driver, PATIENCE_SECONDS, 0.02).until(lambda _: condition())

    def look_at_plot(self, plot):
        """A large plot is drawn only once it is in sight."""
        self.run("document.getElementById(arguments[0]).scrollIntoView({ block: 'center' })", plot)
        self.wait_until(lambda: self.faults() or self.texts(f"#{plot}[aria-busy=false]"))

    def look_at_every_plot(self):
        for plot in ["compute-plot", "bandwidth-plot", "live-plot", "arena-plot"]:
            self.look_at_plot(plot)

    def wait_for_paint(self):
        self.driver.execute_async_script(
            "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"
        )

    def faults(self):
        return self.run("return faults")

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        """The text of each visible element, with plain spaces for those that do not break."""
        found = self.run(
            """return [...document.querySelectorAll(arguments[0])]
                 .filter((each) => each.checkVisibility()).map((each) => each.textContent)""",
            selector,
        )
        return [text.replace("\u00a0", " ") for text in found]

    def text(self, selector):
        return "".join(self.texts(selector))

    def click(self, selector, text=None):
        """Clicks the first match, or the one whose text is `text`."""
        element = self.run(
            """const element = [...document.querySelectorAll(arguments[0])]
                 .find((each) => arguments[1] === null || each.textContent === arguments[1]);
               element.scrollIntoView({ block: "nearest" });
               return element;""",
            selector,
            text,
        )
        element.click()

    def press(self, selector, *keys):
        self.run("document.querySelector(arguments[0]).focus()", selector)
        ActionChains(self.driver).send_keys(*keys).perform()

    def point_at(self, selector, x, y):
        """Actions that start by moving to a pixel, counted from the element's top left corner."""
        left, top = self.run(
            """const element = document.querySelector(arguments[0]);
               element.scrollIntoView({ block: "center" });
               const { left, top } = element.getBoundingClientRect();
               return [left, top];""",
            selector,
        )
        self.wait_for_paint()
        actions = ActionChains(self.driver, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(round(left + x), round(top + y))
        return actions

    def turn_wheel_with_control(self, selector, pixels):
        origin = ScrollOrigin.from_element(self.find(selector))
        actions = ActionChains(self.driver).key_down(Keys.CONTROL)
        actions.scroll_from_origin(origin, 0, pixels).key_up(Keys.CONTROL).perform()

    def point_in_plot(self, plot, x, y):
        """As `point_at`, in the units of a plot's axes."""
        self.look_at_plot(plot)
        pixel = self.run(
            f"""{PLOT_VIEW} const {{ x_scale, y_scale }} = view.frame;
                return [x_scale.compute(arguments[1]), y_scale.compute(arguments[2])]""",
            plot,
            x,
            y,
        )
        return self.point_at(f"#{plot}", *pixel)

    def plot_range(self, plot):
        self.look_at_plot(plot)
        return self.run(
            f"{PLOT_VIEW} return [view.model.x_range.start, view.model.x_range.end]", plot
        )

    def plot_selection(self, plot):
        """The columns of the topmost mark of the selection in a plot."""
        self.look_at_plot(plot)
        return self.run(
            f"""{PLOT_VIEW}
                const mark = view.model.renderers.findLast((each) => each.name === "selection");
                return mark.data_source.data""",
            plot,
        )

    def timeline_pixels(self, color):
        """The pixels of the timeline that have a colour of the theme, as (x, y), from the top."""
        self.wait_for_paint()
        return self.run(
            """const canvas = document.getElementById("timeline-canvas");
               const hex = getComputedStyle(canvas).getPropertyValue(`--${arguments[0]}`);
               const { width, height } = canvas;
               const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
               const found = [];
               for (let at = 0; at < data.length; at += 4) {
                 const rgb = (data[at] << 16) | (data[at + 1] << 8) | data[at + 2];
                 if (rgb === parseInt(hex.slice(1), 16) && data[at + 3] === 255) {
                   found.push([(at / 4) % width, Math.floor(at / 4 / width)]);
                 }
               }
               return found;""",
            color,
        )

    def element_count(self):
        """Those in the plotting library's shadow trees count too."""
        return self.run(
            """const count = (root) => [...root.querySelectorAll("*")]
                 .map((each) => 1 + (each.shadowRoot ? count(each.shadowRoot) : 0))
                 .reduce((sum, each) => sum + each, 0);
               return count(document);"""
        )

    def selected_name(self):
        return self.text("#detail h2")

    def row_labels(self):
        return self.texts(".row bdi")

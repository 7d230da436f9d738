import { costView, ranked } from "./data.js";
import { showDetail } from "./detail.js";
import { showMemory } from "./memory.js";
import { showRoofline } from "./roofline.js";
import { linkedNode, select } from "./selection.js";
import { showSummary } from "./summary.js";
import { startTheme } from "./theme.js";
import { showTimeline } from "./timeline.js";
import { showTree } from "./tree.js";

startTheme();
showSummary();
showDetail();
showTimeline();
showTree();
showRoofline();
showMemory();

addEventListener("keydown", (event) => {
  if (event.key === "Escape" && event.target.type !== "search") select(null);
});
addEventListener("hashchange", () => linkedNode() && select(linkedNode()));

// Where the detail panel would cover the page, it stays shut until it is asked for.
const hasRoomForDetail = getComputedStyle(document.getElementById("detail")).position !== "fixed";
select(linkedNode() ?? (hasRoomForDetail ? ranked[costView].node[0]?.node : null) ?? null);

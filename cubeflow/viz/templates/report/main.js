// The start. The files before this one share a scope, and page.html lists them in order.

function onScroll() {
  if (scene) return;
  followScrolling();
  updateSky();
}

function onResize() {
  if (scene?.view) layPanels();
  if (!scene && drawnWidth !== innerWidth) go(position);
}

openMarks();
restoreList();
startToolbar();
startFullView();
const CLICKS = {
  undo,
  save,
  forward,
  back,
  close: KEYS.escape,
  "show-help": KEYS["?"],
  previous: () => go((page - 1) * PAGE, "start"),
  next: () => go((page + 1) * PAGE, "start"),
};
for (const [id, action] of Object.entries(CLICKS)) $(id).onclick = action;
$("page").onchange = ({ target }) => go((Math.round(target.value) - 1) * PAGE, "start");
addEventListener("keydown", onKey);
addEventListener("click", releaseFocus);
addEventListener("scroll", onScroll);
addEventListener("resize", onResize);
history.scrollRestoration = "manual";
showCurrent();
document.documentElement.style.setProperty("--toolbar", `${coveredHeight()}px`);
if (position && !scene) currentCard().scrollIntoView({ block: "center" });
watchMarks();

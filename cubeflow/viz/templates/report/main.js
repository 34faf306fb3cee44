// Moving and marking, the keys, and the start.

let drawnWidth; // of the window, when the overview and the cards were drawn

function showMarks() {
  showToolbar();
  if (scene) showSceneMarks();
  else showCards();
  updateSky();
}

function showCurrent() {
  const isOpen = list.isOpen && shown.length > 0;
  document.body.classList.toggle("open", isOpen);
  $("full").hidden = !isOpen;
  if (isOpen) showFullView();
  else scene = null;
  if (!isOpen && drawnWidth !== innerWidth) {
    [drawnWidth, page] = [innerWidth, -1];
    drawOverview();
  }
  showMarks();
  keepList();
}

// After the list has changed.
function showList() {
  page = -1;
  showCurrent();
  if (!scene && currentCard()?.getBoundingClientRect().top < coveredHeight()) currentCard().scrollIntoView();
}

function go(to, block = "nearest") {
  position = clamp(to, 0, Math.max(shown.length - 1, 0));
  showCurrent();
  if (!scene) currentCard()?.scrollIntoView({ block });
}

// Even if the filters leave it out.
function goToRow(row) {
  if (row === undefined) return;
  if (!shown.includes(row)) {
    chooseRows(row);
    page = -1;
  }
  go(shown.indexOf(row));
}

function setOpen(isOpen) {
  if (list.isOpen === isOpen) return;
  [list.isOpen, page] = [isOpen, -1];
  go(position, "center");
  if (isOpen) scrollTo(0, 0);
}

// To accept a source is to accept the redshift that is drawn.
function setMark(mark) {
  say(currentRow(), { mark, ...(mark === "accept" && isTrying() ? keeping(scene.row, scene.redshift) : {}) });
}

function toggleMark(mark) {
  setMark(markOf(currentRow()) === mark && !isTrying() ? null : mark);
  showCurrent();
}

// A key acts on the source in view. If none is, it only brings one there.
const onCurrent = (act) => () => (scene || followScrolling() ? act() : go(position));
const inFullView = (act) => onCurrent(() => (setOpen(true), act()));
const onRedshift = (act) => (isOptical ? inFullView(act) : undefined);
const judge = (mark) => onCurrent(() => (setMark(mark), go(position + 1)));
const undo = () => (goToRow(revert(done, undone)), showMarks());
const redo = () => (goToRow(revert(undone, done)), showMarks());
const save = () => (download(), showMarks());
const forward = onCurrent(() => go(position + 1)), back = onCurrent(() => go(position - 1));
const binBy = (step) => () => scene && changeScene({ bin: scene.bin + step });

const KEYS = {
  a: judge("accept"), r: judge("reject"), u: onCurrent(() => (setMark(null), showMarks())),
  j: forward, arrowright: forward, k: back, arrowleft: back,
  enter: onCurrent(() => setOpen(true)), escape: () => setOpen(false),
  z: undo, y: redo, s: save, "/": () => $("search").select(), "?": () => $("help").showModal(),
  c: inFullView(() => $("comment").focus()),
  "+": binBy(1), "=": binBy(1), "-": binBy(-1), "]": () => scene && stepChannel(1), "[": () => scene && stepChannel(-1),
  n: onRedshift(tryNextRedshift), e: onRedshift(() => ($("redshift").focus(), $("redshift").select())),
  ".": onRedshift(() => nudgeRedshift(1)), ",": onRedshift(() => nudgeRedshift(-1)),
  ...Object.fromEntries([0, 1, 2, 3].map((level) => [level, onCurrent(() => setConfidence(level))])),
};

function onKey(event) {
  const { target } = event, key = event.key.toLowerCase(), isShortcut = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if ($("help").open || event.isComposing) return;
  if (target.matches("input:not([type=range])")) {
    if (key !== "enter" && key !== "escape") return;
    if (key === "escape" && target.id === "redshift") target.value = target.defaultValue;
    target.blur(); // so that the next key acts on a source
    if (key === "enter" && !scene && target.id !== "page") go(position);
    return;
  }
  if ((target.matches("button, summary, select") && key === "enter") || (target.matches("input") && key.startsWith("arrow"))) return;
  const action = isShortcut ? !event.altKey && { z: event.shiftKey ? redo : undo, y: redo, s: save }[key] : KEYS[key];
  if (!action) return;
  event.preventDefault();
  action();
}

// A clicked control must not keep the focus, or Space and Enter would press it again.
function releaseFocus({ target, detail }) {
  if (detail) target.closest("button, summary, [type=range]")?.blur();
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
  undo, save, forward, back, close: KEYS.escape, "show-help": KEYS["?"],
  previous: () => go((page - 1) * PAGE, "start"), next: () => go((page + 1) * PAGE, "start"),
};
for (const [id, action] of Object.entries(CLICKS)) $(id).onclick = action;
$("page").onchange = ({ target }) => go((Math.round(target.value) - 1) * PAGE, "start");
addEventListener("keydown", onKey);
addEventListener("click", releaseFocus);
addEventListener("scroll", () => scene || (followScrolling(), updateSky()));
addEventListener("resize", onResize);
history.scrollRestoration = "manual";
showCurrent();
document.documentElement.style.setProperty("--toolbar", `${coveredHeight()}px`);
if (position && !scene) currentCard().scrollIntoView({ block: "center" });
watchMarks();

// The keyboard.

// A key acts on the source in view. If none is, it only brings one there.
function onCurrent(...steps) {
  return () => (scene || followScrolling() ? steps.forEach((step) => step()) : go(position));
}

const inFullView = (...steps) => onCurrent(() => setOpen(true), ...steps);
const onRedshift = (...steps) => (isOptical ? inFullView(...steps) : undefined);
const marking = (mark) => () => setMark(mark);
const next = () => go(position + 1);
const forward = onCurrent(next);
const back = onCurrent(() => go(position - 1));
const binBy = (step) => () => scene && changeScene({ bin: scene.bin + step });

const KEYS = {
  a: onCurrent(marking("accept"), next),
  r: onCurrent(marking("reject"), next),
  u: onCurrent(marking(null), showMarks),
  j: forward,
  arrowright: forward,
  k: back,
  arrowleft: back,
  enter: onCurrent(() => setOpen(true)),
  escape: () => setOpen(false),
  z: undo,
  y: redo,
  s: save,
  "/": () => $("search").select(),
  "?": () => $("help").showModal(),
  c: inFullView(() => $("comment").focus()),
  "+": binBy(1),
  "=": binBy(1),
  "-": binBy(-1),
  "]": () => scene && stepChannel(1),
  "[": () => scene && stepChannel(-1),
  n: onRedshift(tryNextRedshift),
  e: onRedshift(
    () => $("redshift").focus(),
    () => $("redshift").select(),
  ),
  ".": onRedshift(() => nudgeRedshift(1)),
  ",": onRedshift(() => nudgeRedshift(-1)),
  ...Object.fromEntries([0, 1, 2, 3].map((level) => [level, onCurrent(() => setConfidence(level))])),
};

function onKey(event) {
  const { target } = event;
  const key = event.key.toLowerCase();
  const isShortcut = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if ($("help").open || event.isComposing) return;
  if (target.matches("input:not([type=range])")) {
    if (key !== "enter" && key !== "escape") return;
    if (key === "escape" && target.id === "redshift") target.value = target.defaultValue;
    target.blur(); // so that the next key acts on a source
    if (key === "enter" && !scene && target.id !== "page") go(position);
    return;
  }
  if (target.matches("button, summary, select") && key === "enter") return;
  if (target.matches("input") && key.startsWith("arrow")) return;
  const action = isShortcut
    ? !event.altKey && { z: event.shiftKey ? redo : undo, y: redo, s: save }[key]
    : KEYS[key];
  if (!action) return;
  event.preventDefault();
  action();
}

// A clicked control must not keep the focus, or Space and Enter would press it again.
function releaseFocus({ target, detail }) {
  if (detail) target.closest("button, summary, [type=range]")?.blur();
}

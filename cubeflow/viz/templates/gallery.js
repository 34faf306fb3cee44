// The gallery and the marks. Only one page of cards exists at a time, and text enters it only as textContent.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent), PAGE = 24;
const everyone = data.id.map((_, at) => at), marks = [...data.marks.initial];
const keys = [{ label: "id", values: data.id }, ...data.columns, { label: "name", values: data.name }];
let shown = [], position = 0, descending = false, page = -1, placeOf, saved = marks.join();

// The browser keeps each change with the mark that it replaced, so a newer file of marks prevails over it.
const hash = [...data.marks.lines.join()].reduce((sum, letter) => (Math.imul(sum, 31) + letter.charCodeAt(0)) | 0, 0);
const storeName = `cubeflow-marks-${hash}`;
let remembered = true;
try {
  const kept = JSON.parse(localStorage.getItem(storeName)) ?? { changes: [] };
  for (const [at, before, after] of kept.changes) if (marks[at] === before) marks[at] = after;
  if (kept.saved) saved = marks.join();
} catch {
  remembered = false;
}

function remember() {
  const { initial } = data.marks, changes = everyone.filter((at) => marks[at] !== initial[at]).map((at) => [at, initial[at], marks[at]]);
  try {
    localStorage.setItem(storeName, JSON.stringify({ changes, saved: saved === marks.join() }));
  } catch {
    remembered = false;
  }
}

function element(tag, text = "", ...children) {
  const made = Object.assign(document.createElement(tag), { textContent: text });
  made.append(...children);
  return made;
}

function cardOf(at) {
  const card = $("card").content.firstElementChild.cloneNode(true), pictures = data.cards?.[at];
  card.dataset.id = data.id[at];
  card.querySelector(".id").textContent = data.id[at];
  card.querySelector(".name").textContent = data.name[at];
  card.querySelector(".flags").textContent = data.flags[at].join(" · ");
  for (const { label, unit, texts } of data.columns.filter((column) => column.texts[at])) {
    card.querySelector("dl").append(element("div", "", element("dt", label), element("dd", `${texts[at]} ${/^\d/.test(unit) ? "× " : ""}${unit}`)));
  }
  if (pictures) {
    const figure = (caption) => element("figure", "", element("canvas"), element("figcaption", caption));
    const caption = data.axes.y ? `spectrum (${data.axes.y}) by ${data.axes.x}` : data.axes.x, last = pictures.spectra.at(-1);
    const spectra = pictures.spectra.map((each) => Object.assign(figure(each === last ? caption : "strongest line"), { className: each.wide ? "spectrum wide" : "spectrum" }));
    card.querySelector(".pictures").append(...pictures.images.map((image) => figure(image.caption)), ...spectra);
  }
  card.onclick = ({ target }) => {
    position = shown.indexOf(at);
    if (target.dataset.mark) mark(marks[at] === target.dataset.mark ? "" : target.dataset.mark);
    refresh();
  };
  return card;
}

function buildPage() {
  const members = shown.slice(page * PAGE, (page + 1) * PAGE), cards = members.map(cardOf);
  $("gallery").replaceChildren(...(cards.length ? cards : [element("p", data.id.length ? "No source matches." : "The search found no source.")]));
  // All are measured before any is resized, which would lay the page out again.
  const boxes = cards.map((card) => [...card.querySelectorAll("canvas")].map((canvas) => [canvas, canvas.getBoundingClientRect()]));
  members.forEach((at, k) => boxes[k].forEach((box, n) => {
    const { images, spectra } = data.cards[at];
    if (images[n]) drawPicture(penOf(...box), images[n]);
    else drawSpectrum(penOf(...box), spectra[n - images.length]);
  }));
}

function refresh() {
  const pages = Math.max(Math.ceil(shown.length / PAGE), 1);
  if (page !== Math.floor(position / PAGE)) {
    page = Math.floor(position / PAGE);
    buildPage();
  }
  document.querySelectorAll("article").forEach((card, k) => {
    const verdict = marks[shown[page * PAGE + k]];
    card.className = `${verdict} ${page * PAGE + k === position ? "current" : ""}`;
    for (const button of card.querySelectorAll("button")) button.ariaPressed = button.dataset.mark === verdict;
  });
  const count = (verdict) => marks.filter((each) => each === verdict).length.toLocaleString("en");
  $("tally").textContent = `${count("accept")} accepted, ${count("reject")} rejected, ${count("")} unmarked`;
  Object.assign($("page"), { value: page + 1, max: pages });
  $("pages").textContent = `of ${pages}`;
  $("previous").disabled = page === 0;
  $("next").disabled = page === pages - 1;
  $("reverse").textContent = descending ? "↓ falling" : "↑ rising";
  $("save").className = saved === marks.join() ? "" : "unsaved";
  placeOf = drawSky($("sky"), data.sky, shown, marks, shown[position]);
}

// The list changes only here, so a card does not vanish from under the pointer when it is marked.
function choose() {
  const { values } = keys[$("sort").selectedIndex], wanted = $("show").value, text = $("search").value.trim().toLowerCase();
  const byId = everyone.filter((at) => String(data.id[at]) === text);
  const found = !text ? everyone : byId.length ? byId : everyone.filter((at) => `${data.name[at]}\n${data.flags[at]}`.toLowerCase().includes(text));
  shown = found.filter((at) => wanted === "all" || marks[at] === wanted).sort((a, b) => {
    const [first, second] = [values[a], values[b]], unknown = (first === null) - (second === null);
    return unknown || ((first > second) - (first < second)) * (descending ? -1 : 1) || a - b;
  });
  [position, page] = [0, -1];
  refresh();
}

function go(to, block = "nearest") {
  position = Math.max(Math.min(to, shown.length - 1), 0);
  refresh();
  document.querySelector("article.current")?.scrollIntoView({ block });
}

function mark(verdict) {
  if (!shown.length) return;
  marks[shown[position]] = verdict;
  remember();
}

function save() {
  const lines = everyone.filter((at) => marks[at]).map((at) => marks[at] + data.marks.lines[at]);
  const file = new Blob([[data.marks.header, ...data.marks.others, ...lines, ""].join("\n")], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "marks.csv" }).click();
  saved = marks.join();
  remember();
  refresh();
}

function nearest({ offsetX, offsetY }) {
  const distances = shown.map((at) => Math.hypot(placeOf(at)[0] - offsetX, placeOf(at)[1] - offsetY));
  const best = distances.reduce((found, distance, k) => (distance < distances[found] ? k : found), 0);
  return distances[best] < 14 ? best : -1;
}

function drawOverview() {
  if (data.noise) drawNoise($("noise"), data.noise);
  if (data.peaks) drawPeaks($("peaks"), data.peaks);
}

const judge = (verdict) => () => (mark(verdict), go(position + 1));
const forward = () => go(position + 1), back = () => go(position - 1);
const ACTIONS = { a: judge("accept"), r: judge("reject"), u: () => (mark(""), refresh()), s: save, j: forward, arrowright: forward, k: back, arrowleft: back };
document.onkeydown = (event) => {
  const action = ACTIONS[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input")) return;
  event.preventDefault();
  action();
};
$("sort").append(...keys.map((key) => element("option", key.label)));
$("sort").onchange = $("show").onchange = $("search").oninput = choose;
$("reverse").onclick = () => ((descending = !descending), choose());
$("previous").onclick = () => go((page - 1) * PAGE, "start");
$("next").onclick = () => go((page + 1) * PAGE, "start");
$("page").onchange = () => go((Math.round($("page").value) - 1) * PAGE, "start");
$("save").onclick = save;
$("sky").onclick = (event) => nearest(event) >= 0 && go(nearest(event), "center");
$("sky").onmousemove = (event) => {
  const at = shown[nearest(event)];
  $("sky").title = at === undefined ? "" : `${data.id[at]} ${data.name[at]}`;
  $("sky").style.cursor = at === undefined ? "" : "pointer";
};
window.onresize = () => (drawOverview(), buildPage(), refresh());
window.onbeforeunload = (event) => (remembered || saved === marks.join() ? undefined : event.preventDefault());
choose();
drawOverview();

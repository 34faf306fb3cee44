// Each source's view: its maps and spectra, from the page itself or from its server. packing.py has the
// format.

const packedViews = embedded("views");
const isServed = packedViews === null;
const KEPT_VIEWS = { card: 150, full: 12 };
const CARDS_A_REQUEST = 6;
const viewCaches = { card: new Map(), full: new Map() };
let waitingViews = [];
let isFetching = false;

async function unpack(text) {
  if (!text) return null;
  const view = Object.assign({}, ...(await Promise.all(text.split(" ").map(unpackPart))));
  if (view.channels) view.channels.first = view.channels.start - view.spectrum.first;
  return view;
}

async function unpackPart(text) {
  const stream = new Response(bytesOf(text)).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const end = bytes.indexOf(0);
  return JSON.parse(new TextDecoder().decode(bytes.subarray(0, end)), (_, item) => {
    if (item?.steps) return summed(item.first, item.steps);
    return item?.$ ? arrayOf(bytes.subarray(end + 1), item.$, item.shape) : item;
  });
}

function arrayOf(bytes, [start, low, step], shape) {
  const size = shape.reduce((a, b) => a * b);
  const values = new (shape.length > 2 ? Float32Array : Float64Array)(size);
  for (let at = 0; at < size; at++) {
    const level = bytes[start + at] + 256 * bytes[start + size + at];
    values[at] = level ? low + (level - 1) * step : NaN;
  }
  return Object.assign(values, { shape });
}

function summed(first, steps) {
  const values = new Float64Array(steps.length + 1).fill(first);
  steps.forEach((step, at) => (values[at + 1] = values[at] + step));
  return values;
}

async function askServer(what, request) {
  const answer = await fetch(what, { method: "POST", body: JSON.stringify(request) }).catch(() => null);
  if (!answer?.ok) throw new Error(answer ? await answer.text() : "the server does not answer");
  return answer.json();
}

// A promise of a source's view, or of null if it has none. `detail` is card or full.
// The server is asked first for those of the highest `urgency`.
function viewOf(row, detail, urgency = 0) {
  const kind = isServed ? detail : "card";
  const cache = viewCaches[kind];
  const view =
    cache.get(row) ??
    (isServed
      ? new Promise((resolve, reject) => waitingViews.push({ row, kind, resolve, reject }))
      : unpack(packedViews[row]));
  cache.delete(row); // so that it becomes the newest
  cache.set(row, view);
  if (cache.size > KEPT_VIEWS[kind]) cache.delete(cache.keys().next().value);
  view.catch(() => cache.delete(row));
  const waiting = waitingViews.find((each) => each.row === row && each.kind === kind);
  if (waiting) waiting.urgency = Math.max(waiting.urgency ?? 0, urgency);
  if (waiting) queueMicrotask(fetchViews);
  return view;
}

// Forget what has not been asked for yet, once the user has moved on.
function dropWaitingViews() {
  for (const { row, kind } of waitingViews) viewCaches[kind].delete(row);
  waitingViews = [];
}

async function fetchViews() {
  if (isFetching || !waitingViews.length) return;
  isFetching = true;
  const { kind, urgency } = waitingViews.sort((a, b) => b.urgency - a.urgency)[0];
  const batch = waitingViews
    .filter((each) => each.kind === kind && each.urgency === urgency)
    .slice(0, kind === "card" ? CARDS_A_REQUEST : 1);
  waitingViews = waitingViews.filter((each) => !batch.includes(each));
  try {
    const { views } = await askServer("views", { rows: batch.map(({ row }) => row), full: kind === "full" });
    batch.forEach(({ resolve }, at) => resolve(unpack(views[at])));
  } catch (error) {
    batch.forEach(({ reject }) => reject(error));
  }
  isFetching = false;
  fetchViews();
}

// A box is [class, x0, y0, x1, y1] in the image's pixels. Class names are only ever set as text.

const $ = (id) => document.getElementById(id);
const { tab, wanted, size, hasTwins, ...labels } = await (await fetch("labels")).json();
const MIN_SIDE = size[0] / 100; // anything smaller was a click

const history = [];
let current = Math.max(0, labels.samples.findIndex((sample) => sample.status === "draft"));
let selected = null; // one of the current sample's boxes
let chosenClass = labels.samples.flatMap((sample) => sample.boxes)[0]?.[0] ?? labels.classes[0];
let drag = null;
let showTwin = false;
let change = 0;
let savedChange = 0;

const sample = () => labels.samples[current];
const usable = () => labels.samples.filter(({ status }) => ["accepted", "twin"].includes(status));
const colour = (name) => `hsl(${108 + 222.5 * labels.classes.indexOf(name)} 100% 68%)`;
const snapshot = () => structuredClone({ current, labels });
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// Saving

function report(text, failed = false) {
  $("saving").textContent = text;
  $("saving").classList.toggle("failed", failed);
}

async function save(route = "labels") {
  const own = ++change;
  const body = JSON.stringify({ tab, change: own, ...labels });
  report("Saving…");
  try {
    // keepalive outlives a reload, but browsers allow it only for small requests.
    const reply = await fetch(route, { method: "PUT", body, keepalive: body.length < 16000 });
    if (!reply.ok) throw new Error(await reply.text());
    savedChange = Math.max(savedChange, own);
    if (own === change) report("Saved");
    return true;
  } catch (error) {
    if (own === change) report(`Not saved: ${error.message}.`, true);
    return false;
  }
}

// Editing

function commit(before) {
  history.push(before);
  save();
  render();
}

function edit(action, status = "accepted") {
  const before = snapshot();
  sample().status = status;
  action();
  commit(before);
}

function turnTo(index) {
  current = clamp(index, 0, labels.samples.length - 1);
  selected = null;
  render();
  $("samples").children[current].scrollIntoView({ block: "nearest" });
}

function pickClass(name) {
  if (name === undefined) return;
  chosenClass = name;
  if (selected) edit(() => (selected[0] = name));
  render();
}

function stepClass(step) {
  const count = labels.classes.length;
  pickClass(labels.classes[(labels.classes.indexOf(chosenClass) + step + count) % count]);
}

const actions = {
  accept: () => edit(() => turnTo(current + 1)),
  reject: () => edit(() => turnTo(current + 1), "rejected"),
  delete() {
    if (!selected) return;
    edit(() => {
      sample().boxes = sample().boxes.filter((box) => box !== selected);
      selected = null;
    });
  },
  undo() {
    if (!history.length) return;
    const before = history.pop();
    Object.assign(labels, before.labels);
    if (!labels.classes.includes(chosenClass)) chosenClass = labels.classes[0];
    save();
    turnTo(before.current);
  },
  twin() {
    showTwin = hasTwins && !showTwin;
    render();
  },
  async done() {
    const count = usable().length;
    if (count < wanted && !confirm(`Only ${count} of ${wanted} images are accepted. Finish?`)) return;
    if (!(await save("done"))) return;
    document.onkeydown = null;
    document.body.replaceChildren(element("p", {}, "Saved. You can close this tab."));
  },
};

// The pointer

function pointAt(event) {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(
    $("canvas").getScreenCTM().inverse(),
  );
  return [clamp(x, 0, size[0]), clamp(y, 0, size[1])];
}

function startDrag(event) {
  if (event.button !== 0) return;
  document.activeElement.blur();
  const point = pointAt(event);
  const { box, opposite } = event.shiftKey ? {} : (event.target.handle ?? {});
  if (!box && chosenClass === undefined) return $("new-class").focus(event.preventDefault());
  drag = { before: snapshot(), point, start: box ? [...box] : null, fixed: box ? opposite : point };
  selected = box ?? [chosenClass, ...point, ...point];
  if (!box) sample().boxes.push(selected);
  $("canvas").setPointerCapture(event.pointerId);
  render();
}

function moveDrag(event) {
  if (!drag) return;
  const point = pointAt(event);
  for (const axis of [0, 1]) {
    let ends;
    if (drag.fixed) {
      ends = [drag.fixed[axis], point[axis]].sort((a, b) => a - b);
    } else {
      const [low, high] = [drag.start[1 + axis], drag.start[3 + axis]];
      const shift = clamp(point[axis] - drag.point[axis], -low, size[axis] - high);
      ends = [low + shift, high + shift];
    }
    [selected[1 + axis], selected[3 + axis]] = ends.map((end) => Math.round(end * 100) / 100);
  }
  renderBoxes();
}

function endDrag() {
  if (!drag) return;
  const { before, start } = drag;
  drag = null;
  if (String(start) === String(selected)) return; // a click, which only selects
  if (Math.min(selected[3] - selected[1], selected[4] - selected[2]) < MIN_SIDE) {
    Object.assign(labels, before.labels);
    return turnTo(current);
  }
  sample().status = "accepted";
  commit(before);
}

// Drawing

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function shape(tag, attributes, handle) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return Object.assign(node, { handle });
}

function renderBoxes() {
  const pixel = 1 / $("canvas").getScreenCTM().a;
  const area = (box) => (box[3] - box[1]) * (box[4] - box[2]);
  // Small boxes go on top, so that each can be reached.
  const groups = sample().boxes.toSorted((a, b) => area(b) - area(a)).map((box) => {
    const [name, x0, y0, x1, y1] = box;
    const group = shape("g", { color: colour(name), class: box === selected ? "selected" : "" });
    const font = { "font-size": 14 * pixel, "stroke-width": 3 * pixel };
    const text = shape("text", { x: x0 + 6 * pixel, y: y0 + 16 * pixel, ...font });
    text.textContent = name;
    group.append(shape("rect", { x: x0, y: y0, width: x1 - x0, height: y1 - y0 }, { box }), text);
    for (const [cx, otherX] of [[x0, x1], [x1, x0]]) {
      for (const [cy, otherY] of [[y0, y1], [y1, y0]]) {
        group.append(shape("circle", { cx, cy, r: 6 * pixel }, { box, opposite: [otherX, otherY] }));
      }
    }
    return group;
  });
  $("boxes").replaceChildren(...groups);
}

function render() {
  $("picture").setAttribute("href", `${showTwin ? "twin" : "image"}/${current}`);
  $("canvas").classList.toggle("rejected", sample().status === "rejected");
  renderBoxes();
  labels.samples.forEach(({ status }, index) => {
    const button = $("samples").children[index];
    button.className = button.lastChild.textContent = status;
    button.ariaPressed = index === current;
  });
  const buttons = labels.classes.map((name, index) => {
    const key = index < 9 ? [element("kbd", {}, `${index + 1}`), " "] : [];
    const properties = { onclick: () => pickClass(name), ariaPressed: name === chosenClass };
    const button = element("button", properties, ...key, name);
    button.style.color = colour(name);
    return button;
  });
  $("classes").replaceChildren(...buttons);
  $("progress").textContent = `${usable().length} of ${wanted} accepted`;
  $("delete").disabled = !selected;
  $("undo").disabled = !history.length;
  $("twin").disabled = !hasTwins;
  $("twin").ariaPressed = showTwin;
  $("done").disabled = !usable().some(({ boxes }) => boxes.length);
}

// Wiring

const KEYS = {
  enter: actions.accept,
  r: actions.reject,
  t: actions.twin,
  delete: actions.delete,
  backspace: actions.delete,
  escape: () => turnTo(current),
  arrowleft: () => turnTo(current - 1),
  arrowright: () => turnTo(current + 1),
  "[": () => stepClass(-1),
  "]": () => stepClass(1),
};

document.onkeydown = (event) => {
  if (drag || event.target === $("new-class")) return;
  const key = event.key.toLowerCase();
  let action = /^[1-9]$/.test(key) ? () => pickClass(labels.classes[key - 1]) : KEYS[key];
  if (event.ctrlKey || event.metaKey) action = key === "z" ? actions.undo : null;
  if (key === "enter" && event.target === $("done")) action = null;
  if (!action) return;
  event.preventDefault();
  action();
};

$("new-class").onkeydown = ({ key, target }) => {
  const name = target.value.trim().normalize("NFC");
  if (key !== "Enter" || !name) return;
  const known = labels.classes.find((other) => other.toLowerCase() === name.toLowerCase());
  if (!known) {
    const before = snapshot();
    labels.classes.push(name);
    commit(before);
  }
  target.value = "";
  target.blur();
  selected = null;
  pickClass(known ?? name);
};

for (const [id, action] of Object.entries(actions)) $(id).onclick = action;
Object.assign($("canvas"), {
  onpointerdown: startDrag,
  onpointermove: moveDrag,
  onpointerup: endDrag,
  onpointercancel: endDrag,
});
window.onresize = () => $("canvas") && renderBoxes();
window.onbeforeunload = () => (savedChange < change ? true : undefined);

$("canvas").setAttribute("viewBox", `0 0 ${size[0]} ${size[1]}`);
$("picture").setAttribute("width", size[0]);
$("picture").setAttribute("height", size[1]);
labels.samples.forEach((_, index) => {
  const picture = element("img", { loading: "lazy", src: `image/${index}`, alt: `Image ${index + 1}` });
  $("samples").append(element("button", { onclick: () => turnTo(index) }, picture, ""));
});
turnTo(current);
report("Saved");

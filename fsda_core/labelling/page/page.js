// What the keys and buttons do. Class names are only ever set as text.

import { clamp, dragging, same, showBoxes, watchPointer } from "./canvas.js";
import { currentLabels, enqueue, exchange, unsaved } from "./saving.js";

const $ = (id) => document.getElementById(id);
const POLL_MS = 1500;
const TITLE = document.title;
const STATES = {
  draft: "A draft. It is not used until you accept or edit it.",
  accepted: "Accepted. Whatever has no box is taught as background.",
  unreviewed: "A model's boxes, which are used as they are.",
  rejected: "Rejected. It is not used unless you accept it.",
};

const history = [];
const pictures = new Map(); // by address; they stay at hand if the server goes
let labels = null;
let current = 0;
let view = 0;
let selected; // a box that was clicked, until the next edit
let chosenClass;
let failure = "";
let finished = false;

const image = () => labels.images[current];
const usable = () => labels.images.filter(({ status }) => ["accepted", "unreviewed"].includes(status));
const canFinish = () => usable().some(({ boxes }) => boxes.length);
const colour = (name) => `hsl(${108 + 222.5 * labels.classes.indexOf(name)} 100% 68%)`;
const address = (index = current) => `${labels.views[view]}/${index}`;
const inSight = () => picture(address()).naturalWidth > 0;

// Saving

async function sync(route) {
  try {
    const notices = await exchange(route);
    if (notices.length) notify([...new Set(notices)].join(" "));
    // Pictures that failed while the server was away are asked for again.
    for (const [src, node] of pictures) if (node.complete && !node.naturalWidth) node.src = src;
    failure = "";
  } catch (error) {
    failure = error.message;
  }
  render();
  return !failure;
}

async function poll() {
  if (!finished && (!labels || unsaved() || !document.hidden)) await sync();
  if (!finished) setTimeout(poll, POLL_MS);
}

function notify(text) {
  Object.assign($("notice"), { textContent: text, hidden: !text });
}

// Editing

function save(edit) {
  enqueue(edit);
  render();
  sync();
}

/** `change` has a new `status`, `boxes` or `classes`. */
function edit(change) {
  const { id, status, boxes } = image();
  const before = { classes: labels.classes, status, boxes };
  const after = { ...before, ...change };
  selected = undefined; // or picking the next box's class would change this one's
  if (same(before, after)) return render();
  history.push({ image: id, before: after, after: before });
  save({ image: id, before, after });
}

/** Without `box` it adds one, and without `to` it deletes one. */
function changeBox(box, to) {
  const { boxes, status } = image();
  const index = boxes.findIndex((other) => same(other, box));
  const changed = boxes.toSpliced(index < 0 ? boxes.length : index, 1, ...(to ? [to] : []));
  const accepts = status !== "rejected" && !same(boxes, changed);
  edit({ boxes: changed, status: accepts ? "accepted" : status });
}

function turnTo(index) {
  current = clamp(index, 0, labels.images.length - 1);
  selected = undefined;
  render();
  $("images").children[current].scrollIntoView({ block: "nearest" });
}

function pickClass(name) {
  if (name === undefined) return;
  chosenClass = name;
  if (selected) changeBox(selected, selected.with(0, name));
  else render();
}

function stepClass(step) {
  const { classes } = labels;
  pickClass(classes.at((classes.indexOf(selected?.[0] ?? chosenClass) + step) % classes.length));
}

function judge(status) {
  edit({ status });
  turnTo(current + 1);
}

const actions = {
  accept: () => inSight() && judge("accepted"),
  reject: () => judge("rejected"),
  delete: () => selected && changeBox(selected),
  undo() {
    if (!history.length) return;
    const inverse = history.pop();
    save(inverse);
    turnTo(labels.images.findIndex(({ id }) => id === inverse.image));
  },
  view() {
    view = (view + 1) % labels.views.length;
    render();
  },
  notice: () => notify(""),
  async done() {
    if (!canFinish()) return notify("Accept at least one image with a box first.");
    const [count, wanted] = [usable().length, labels.wanted];
    if (count < wanted && !confirm(`Only ${count} of ${wanted} images are accepted. Finish?`)) return;
    if (!(await sync("done"))) return;
    finished = true;
    document.body.replaceChildren(element("p", {}, "Saved. You can close this tab."));
  },
};

// Showing

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** A button that a click does not focus, so that Enter still accepts. */
function choice(onclick, ...children) {
  const onmousedown = (event) => {
    event.preventDefault();
    document.activeElement.blur();
  };
  return element("button", { onclick, onmousedown }, ...children);
}

function picture(src, loading = "eager") {
  if (!pictures.has(src)) pictures.set(src, element("img", { loading, src, alt: "", onload: render }));
  return Object.assign(pictures.get(src), loading === "eager" ? { loading } : {});
}

function render() {
  if (finished || dragging()) return;
  renderSaving();
  const [earlier, latest] = [labels, currentLabels()];
  if (!latest) return;
  labels = latest;
  if (!earlier) return start();
  if (earlier.images.some(({ id }, index) => id !== labels.images[index]?.id)) {
    finished = true; // another label file has taken this one's place
    return location.reload();
  }
  if (!labels.classes.includes(chosenClass)) chosenClass = labels.classes[0];
  if (!image().boxes.some((box) => same(box, selected))) selected = undefined;
  renderImage();
  renderChoices();
  $("progress").textContent = `${usable().length} of ${labels.wanted} accepted`;
  // Not `disabled`, which would drop the focus and so turn a second Enter into Accept.
  const enabled = { accept: inSight(), delete: selected, undo: history.length, done: canFinish() };
  for (const [id, value] of Object.entries(enabled)) $(id).ariaDisabled = !value;
  $("view").hidden = labels.views.length < 2;
  $("view").lastChild.textContent = `Show the ${labels.views[(view + 1) % labels.views.length]}`;
}

function renderSaving() {
  let text = unsaved() ? "Saving…" : "Saved";
  if (failure && unsaved()) text = `Not saved: ${failure}. This tab keeps your edits and tries again.`;
  else if (failure) text = `Cannot save for now: ${failure}.`;
  if ($("saving").textContent !== text) $("saving").textContent = text; // screen readers repeat it
  $("saving").classList.toggle("failed", Boolean(failure));
  document.title = failure && unsaved() ? `Not saved · ${TITLE}` : TITLE;
}

function renderImage() {
  const { size, boxes, status } = image();
  const href = inSight() ? address() : "";
  if ($("picture").getAttribute("href") !== href) $("picture").setAttribute("href", href);
  $("picture").setAttribute("width", size[0]);
  $("picture").setAttribute("height", size[1]);
  $("canvas").setAttribute("class", inSight() ? status : "unseen");
  $("state").textContent = inSight() ? STATES[status] : "Waiting for the image…";
  showBoxes({ size, boxes, selected, colour });
  if (current + 1 < labels.images.length) picture(address(current + 1));
}

function renderChoices() {
  labels.images.forEach(({ status }, index) => {
    const thumbnail = picture(`${labels.views[0]}/${index}`, "lazy");
    const button =
      $("images").children[index] ?? $("images").appendChild(choice(() => turnTo(index), thumbnail, ""));
    button.lastChild.textContent = `${index + 1} ${status}`;
    Object.assign(button, { className: status, ariaPressed: index === current });
  });
  // Buttons are kept for as long as they can be, and with them the focus.
  if (!same([...$("classes").children].map(({ value }) => value), labels.classes)) {
    const buttons = labels.classes.map((name, index) => {
      const key = index < 9 ? [element("kbd", {}, `${index + 1}`), " "] : [];
      const button = choice(() => pickClass(name), ...key, name);
      button.style.color = colour(name);
      return Object.assign(button, { value: name });
    });
    $("classes").replaceChildren(...buttons);
  }
  const pressed = selected?.[0] ?? chosenClass;
  for (const button of $("classes").children) button.ariaPressed = button.value === pressed;
  $("class-target").textContent = `Class of the ${selected ? "selected" : "next"} box`;
}

// Wiring

const KEYS = {
  enter: actions.accept,
  r: actions.reject,
  t: actions.view,
  delete: actions.delete,
  backspace: actions.delete,
  escape: () => turnTo(current),
  arrowleft: () => turnTo(current - 1),
  arrowright: () => turnTo(current + 1),
  "[": () => stepClass(-1),
  "]": () => stepClass(1),
};

function onKey(event) {
  const key = event.key.toLowerCase();
  if (finished || event.target === $("new-class")) return;
  // A held key would judge images that nobody has looked at.
  if (dragging() || (event.repeat && ["enter", "r"].includes(key))) return event.preventDefault();
  if (key === "enter" && event.target.matches("button")) return;
  let action = /^[1-9]$/.test(key) ? () => pickClass(labels.classes[key - 1]) : KEYS[key];
  if (event.ctrlKey || event.metaKey) action = key === "z" && !event.shiftKey && actions.undo;
  if (!action) return;
  event.preventDefault();
  document.activeElement.blur();
  action();
}

function onNewClass({ key, isComposing, target }) {
  const name = target.value.trim().normalize("NFC");
  if (key !== "Enter" || isComposing || !name) return;
  const known = labels.classes.find((other) => other.toLowerCase() === name.toLowerCase());
  target.value = "";
  target.blur();
  chosenClass = known ?? name;
  edit(known ? {} : { classes: [...labels.classes, name] });
}

function start() {
  chosenClass = labels.images.flatMap(({ boxes }) => boxes)[0]?.[0];
  document.onkeydown = onKey;
  $("new-class").onkeydown = onNewClass;
  for (const [id, action] of Object.entries(actions)) {
    // The second half of a double click would land on the next image.
    $(id).onclick = ({ detail }) => void ((detail < 2 || id === "undo" || id === "view") && action());
  }
  watchPointer({
    begin() {
      document.activeElement.blur();
      if (chosenClass === undefined) $("new-class").focus();
      return inSight() ? chosenClass : undefined;
    },
    change: changeBox,
    select(box) {
      selected = box;
      render();
    },
  });
  new ResizeObserver(() => finished || showBoxes()).observe($("canvas"));
  window.onfocus = () => finished || sync();
  window.onbeforeunload = () => (unsaved() ? true : undefined);
  turnTo(labels.images.findIndex(({ status }) => status === "draft"));
}

poll();

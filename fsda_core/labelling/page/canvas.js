// The boxes on the picture, and the pointer. A box is [class, x0, y0, x1, y1] in the image's pixels.

const SLIP = 6; // screen pixels. A shorter drag is a click, and a thinner box is no box

const canvas = document.getElementById("canvas");
let shown = { size: [1, 1], boxes: [] };
let drag = null;

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const same = (first, second) => JSON.stringify(first) === JSON.stringify(second);
export const dragging = () => drag !== null;
const screenPixel = () => 1 / canvas.getScreenCTM().a;

/** Takes the image's `size` and `boxes`, the `selected` one, and a function for a class's `colour`. */
export function showBoxes(content = shown) {
  shown = content;
  canvas.setAttribute("viewBox", `0 0 ${shown.size.join(" ")}`);
  const boxes = drag?.to ? [...shown.boxes.filter((box) => box !== drag.box), drag.to] : shown.boxes;
  const area = (box) => (box[3] - box[1]) * (box[4] - box[2]);
  // Small boxes go on top, so that each can be reached.
  const groups = boxes.toSorted((a, b) => area(b) - area(a)).map(drawn);
  document.getElementById("boxes").replaceChildren(...groups);
}

/**
 * `begin()` gives the class of a new box, or nothing to forbid drawing. A drag ends in
 * `change(box, to)`, without a `box` if it is new. Anything less ends in `select(box)`.
 */
export function watchPointer({ begin, change, select }) {
  canvas.onpointerdown = (event) => {
    if (event.button !== 0 || drag) return;
    event.preventDefault();
    const name = begin();
    if (name === undefined) return;
    const point = pointAt(event);
    const { box, opposite } = event.shiftKey ? {} : (event.target.handle ?? {});
    drag = { box, point, name: box?.[0] ?? name, fixed: box ? opposite : point };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (!drag) return;
    const point = pointAt(event);
    const distance = Math.hypot(point[0] - drag.point[0], point[1] - drag.point[1]);
    if (drag.to || distance >= SLIP * screenPixel()) drag.to = draggedTo(point);
    showBoxes();
  };
  canvas.onpointerup = canvas.onpointercancel = ({ type }) => {
    if (!drag) return;
    const { box, to, fixed } = drag;
    drag = null;
    const thin = to && fixed && Math.min(to[3] - to[1], to[4] - to[2]) < SLIP * screenPixel();
    if (to && !thin && type === "pointerup") change(box, to);
    else select(to ? undefined : box);
  };
}

function pointAt({ clientX, clientY }) {
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(canvas.getScreenCTM().inverse());
  return [clamp(x, 0, shown.size[0]), clamp(y, 0, shown.size[1])];
}

function draggedTo(point) {
  const [[x0, x1], [y0, y1]] = [0, 1].map((axis) => {
    if (drag.fixed) return [drag.fixed[axis], point[axis]].sort((a, b) => a - b);
    const [low, high] = [drag.box[1 + axis], drag.box[3 + axis]];
    const shift = clamp(point[axis] - drag.point[axis], -low, shown.size[axis] - high);
    return [low + shift, high + shift];
  });
  return [drag.name, ...[x0, y0, x1, y1].map((end) => Math.round(end * 100) / 100)];
}

function shape(tag, attributes, handle) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return Object.assign(node, { handle });
}

function drawn(box) {
  const [name, x0, y0, x1, y1] = box;
  const pixel = screenPixel();
  const selected = same(box, shown.selected) ? "selected" : "";
  const group = shape("g", { color: shown.colour(name), class: selected });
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
}

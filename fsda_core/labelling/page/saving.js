// Edits wait in the browser's storage until the server has them, so they outlive the tab and the
// command. All tabs of a label file share that queue. labels.py describes an edit.

const PREFIX = location.pathname.slice(0, 9); // enough of the secret to tell label files apart
const EDITS_A_REQUEST = 50;
const PATIENCE_MS = 10000;

let storage = {};
try {
  storage = localStorage ?? storage;
} catch {} // the browser forbids it, and edits last as long as the tab

let queue = storage;
let stored = null; // the server's last answer
let lastRequest = Promise.resolve();

const keys = () => Object.keys(queue).filter((key) => key.startsWith(PREFIX)).sort();

export const unsaved = () => keys().length;

/** The stored labels with the waiting edits, or null before the server has answered. */
export function currentLabels() {
  const labels = structuredClone(stored);
  for (const key of labels ? keys() : []) {
    const { image, after: { classes, ...content } } = JSON.parse(queue[key]);
    Object.assign(labels.images.find(({ id }) => id === image) ?? {}, content);
    labels.classes = classes;
  }
  return labels;
}

export function enqueue(edit) {
  const number = Number(keys().at(-1)?.split(" ")[1] ?? 0) + 1;
  const key = `${PREFIX} ${String(number).padStart(9, "0")} ${crypto.randomUUID()}`;
  try {
    queue[key] = JSON.stringify(edit);
  } catch {
    queue = { ...queue, [key]: JSON.stringify(edit) }; // the storage is full
  }
}

/** Send the waiting edits, and take other tabs'. Gives the server's notices, or throws. */
export function exchange(route = "labels") {
  const request = lastRequest.then(async () => {
    const notices = [];
    do notices.push(...(await send("labels")));
    while (unsaved());
    return route === "labels" ? notices : send(route);
  });
  lastRequest = request.catch(() => {});
  return request;
}

async function send(route) {
  const sent = keys().slice(0, EDITS_A_REQUEST);
  const edits = Object.fromEntries(sent.map((key) => [key, JSON.parse(queue[key])]));
  const options = { method: "PUT", body: JSON.stringify({ edits }), priority: "high" };
  const reply = await fetch(route, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => {
    throw new Error("fsda does not answer. Run the same command again");
  });
  if (!reply.ok) throw new Error((await reply.text()).replace(/\.$/, ""));
  stored = await reply.json();
  for (const key of sent) for (const place of [queue, storage]) delete place[key];
  return stored.notices;
}

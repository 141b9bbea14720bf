// Keeps the page current by fetching it again. The server renders and escapes everything.
const LEAST_PAUSE_MS = 2000;
const LONGEST_PAUSE_MS = 20000;
const PAUSE_FACTOR = 10; // a page that is costly to make is fetched less often
const LATE_MS = 5000;
const PATIENCE_MS = 60000;

const isElement = (node) => node.nodeType === Node.ELEMENT_NODE;
const keyOf = (node) => `${node.nodeName} ${node.id} ${node.dataset?.key}`;

// Makes `old` like `next`, and keeps every element that both have. So focus, typed text and
// scrolling stay as they are. Children are paired by tag, id and data-key, and then in order.
function morph(old, next) {
  if (old.isEqualNode(next)) return;
  if (!isElement(old)) return void (old.nodeValue = next.nodeValue);
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const unpaired = new Map([...old.childNodes].map((child) => [keyOf(child), []]));
  for (const child of old.childNodes) unpaired.get(keyOf(child)).push(child);
  const children = [...next.childNodes].map((child) => {
    const kept = unpaired.get(keyOf(child))?.shift();
    if (kept) morph(kept, child);
    return kept ?? child;
  });
  for (const child of [...unpaired.values()].flat()) child.remove();

  let place = old.firstChild;
  for (const child of children) {
    // Moving an element resets its scrolling, so text is moved around it instead.
    while (isElement(child) && place && !isElement(place)) place = place.nextSibling;
    if (child === place) place = place.nextSibling;
    else old.insertBefore(child, place);
  }
}

function setPulse(text) {
  Object.assign(document.getElementById("pulse"), { className: "stale muted", textContent: text });
}

// Returns the processor time that the update took, on the server and here.
async function update() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const text = await response.text();
  const began = performance.now();
  const fresh = new DOMParser().parseFromString(text, "text/html");
  if (!fresh.getElementById("content")) throw new Error(text);
  const focused = document.activeElement;
  morph(document.body, fresh.body);
  if (document.activeElement !== focused) focused.focus({ preventScroll: true });
  return performance.now() - began + Number(response.headers.get("Server-Timing")?.split("=")[1] ?? 0);
}

async function refresh() {
  const late = setTimeout(setPulse, LATE_MS, "Not live");
  let cost = 0;
  try {
    if (document.hidden) setPulse("Paused");
    else if (!getSelection().isCollapsed) setPulse("Paused while text is selected");
    else cost = await update();
  } catch {
    document.getElementById("offline").hidden = false;
    setPulse("Not live");
  }
  clearTimeout(late);
  setTimeout(refresh, Math.min(Math.max(LEAST_PAUSE_MS, PAUSE_FACTOR * cost), LONGEST_PAUSE_MS));
}

// A cookie has taken the token's place, and the browser sends it only under the page's root.
const address = new URL(location.href);
if (address.searchParams.has("token")) {
  const root = new URL(document.baseURI).pathname;
  if (!address.pathname.startsWith(root)) address.pathname = root + address.pathname.slice(1);
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}
setTimeout(refresh, LEAST_PAUSE_MS);

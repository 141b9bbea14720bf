// Keeps the page current by fetching it again. The server renders and escapes everything.
const LEAST_PAUSE_MS = 2000;
const PAUSE_FACTOR = 10; // a page that is slow to make is fetched less often
const PATIENCE_MS = 60000;

function isBusy() {
  return document.hidden || document.activeElement.matches("input") || !getSelection().isCollapsed;
}

function replace(fresh, id) {
  const old = document.getElementById(id);
  const next = fresh.getElementById(id);
  if (next.isEqualNode(old)) return;
  const focused = old.contains(document.activeElement) && document.activeElement.href;
  old.replaceWith(next);
  [...next.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
}

async function refresh() {
  const began = performance.now();
  try {
    if (!isBusy()) {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
      for (const id of ["offline", "pulse", "content"]) replace(fresh, id);
    }
  } catch {
    document.getElementById("offline").hidden = false;
    Object.assign(document.getElementById("pulse"), { className: "stale muted", textContent: "Not live" });
  }
  setTimeout(refresh, Math.max(LEAST_PAUSE_MS, PAUSE_FACTOR * Math.min(performance.now() - began, 3000)));
}

setTimeout(refresh, LEAST_PAUSE_MS);

// Keeps the page up to date: when the server says that something happened, fetch the page again and patch it in.

const LEAST_PAUSE_MS = 500;
const RECONNECT_MS = 3000;
const light = document.getElementById("live");
let source, paused, fetching, stale;

function show(state) {
  light.dataset.state = state;
  light.textContent = state[0].toUpperCase() + state.slice(1);
}

// Nodes are kept wherever they can be, and with them the focus, the selection, what is typed and what is unfolded.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  const key = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;
  const wanted = new Set([...fresh.childNodes].map(key));
  for (const node of [...old.childNodes]) if (!wanted.has(key(node))) node.remove();
  const spare = Map.groupBy(old.childNodes, key);
  let next = old.firstChild;
  for (const node of [...fresh.childNodes]) {
    const kept = spare.get(key(node))?.shift();
    if (kept) patch(kept, node);
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
  for (const node of [...spare.values()].flat()) node.remove();
}

// White space between rows would otherwise be matched out of step with them, and moving a row drops its focus.
function withoutGaps(page) {
  for (const parent of [page, ...page.querySelectorAll("tbody, .actions")]) {
    for (const node of [...parent.childNodes]) if (node.nodeType === Node.TEXT_NODE && !node.data.trim()) node.remove();
  }
  return page;
}

async function refresh() {
  stale = true;
  if (fetching) return;
  fetching = true;
  while (stale && !paused) {
    stale = false;
    const started = performance.now();
    try {
      const response = await fetch(location.href);
      if (response.redirected) return location.reload(); // signed out
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
      if (response.ok && !paused) {
        patch(withoutGaps(document.getElementById("page")), withoutGaps(fresh.getElementById("page")));
        document.title = fresh.title;
      }
    } catch {
      show("offline");
    }
    // A slow page is asked for less often, so that watching never takes much of the server.
    await new Promise((done) => setTimeout(done, Math.max(LEAST_PAUSE_MS, 5 * (performance.now() - started))));
  }
  fetching = false;
}

// A hidden tab lets go of its stream, since a browser allows only six to a host.
function connect() {
  source?.close();
  if (paused) return show("paused");
  if (document.hidden) return;
  source = new EventSource("/changes");
  source.onmessage = () => {
    show("live");
    refresh();
  };
  source.onerror = () => {
    source.close();
    show("offline");
    refresh();
    setTimeout(connect, RECONNECT_MS);
  };
}

light.addEventListener("click", () => {
  paused = !paused;
  connect();
});
document.addEventListener("visibilitychange", connect);
connect();

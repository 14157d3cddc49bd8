// This keeps the page up to date: when the server says that something happened, fetch the page again and patch it in.

const LEAST_PAUSE_MS = 500;
const RECONNECT_MS = 3000;
const light = document.getElementById("live");
const page = document.getElementById("page");
let source, paused, fetching, stale, isSignedOut;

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
    // Spare white space is stepped over, since an element that is moved loses the focus and the reader's place.
    while (kept?.tagName && next !== kept && next?.nodeType === Node.TEXT_NODE) next = next.nextSibling;
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
  for (const node of [...spare.values()].flat()) node.remove();
}

// The page stays, with whatever is typed in it. Loading another would also cut off an action that is being sent.
function signOut() {
  isSignedOut = true;
  const notice = document.getElementById("signed-out");
  notice.querySelector("a").href = location.pathname + location.search;
  notice.hidden = false;
  connect();
}

async function refresh() {
  stale = true;
  if (fetching) return;
  fetching = true;
  while (stale && !paused) {
    stale = false;
    const started = performance.now();
    try {
      // A page may name the address that keeps showing what its reader has before them.
      const response = await fetch(page.dataset.liveAddress ?? location.href);
      if (new URL(response.url).pathname === "/sign-in") return signOut();
      if (response.redirected) return location.reload();
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
      if (response.ok && !paused) {
        patch(page, fresh.getElementById("page"));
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
  if (isSignedOut) return show("signed out");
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

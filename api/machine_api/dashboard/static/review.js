// Each key or click in Review waits for the one before it, and then acts on the run that this has brought up.
// The page is changed in place, since a key that is pressed while a new page loads would be lost.

const page = document.getElementById("page");
let turn = Promise.resolve();
let hasFailed = false;

function request(control) {
  if (control.href) return fetch(control.href);
  const body = new URLSearchParams(new FormData(control.form, control));
  return fetch(control.form.action, { method: "POST", body });
}

async function act(key) {
  const selector = `[aria-keyshortcuts=${key} i]`;
  const control = page.querySelector(selector);
  if (!control || hasFailed) return;
  const hadFocus = control === document.activeElement;
  const response = await request(control);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (new URL(response.url).pathname === "/sign-in") {
    hasFailed = true;
    return location.assign(response.url);
  }
  page.replaceChildren(...fresh.getElementById("page").childNodes);
  if (response.ok) history.replaceState(null, "", response.url);
  scrollTo(0, 0);
  if (hadFocus) page.querySelector(selector)?.focus();
}

// Later keys were meant for a run that never came up.
function giveUp() {
  hasFailed = true;
  document.getElementById("no-answer").hidden = false;
}

function inTurn(key) {
  turn = turn.then(() => act(key)).catch(giveUp);
}

page.addEventListener("click", (event) => {
  const key = event.target.closest("[aria-keyshortcuts]")?.ariaKeyShortcuts;
  if (!key || event.defaultPrevented) return;
  event.preventDefault();
  inTurn(key);
});

addEventListener("keydown", (event) => {
  // A key that is held down must not mark one run after another.
  if (event.altKey || event.ctrlKey || event.metaKey || event.repeat) return;
  if (/^[a-z]$/i.test(event.key) && !event.target.matches("input")) inTurn(event.key);
});

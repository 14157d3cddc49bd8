// This script serves the theme, buttons and keys. It runs before the page is drawn, so that the theme never flashes.

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function switchTheme() {
  const now = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = localStorage.theme = now === "dark" ? "light" : "dark";
}

async function copy(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch {
    // Over plain HTTP, only loopback has a clipboard.
    getSelection().selectAllChildren(code);
    if (!document.execCommand("copy")) return;
  }
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

addEventListener("click", ({ target }) => {
  if (target.id === "theme") switchTheme();
  if (target.matches("[data-copy]")) copy(target);
});

// A double click acts once. Its second half may come while the form is being sent, or land on the page that follows.
const actsOnce = (control) => control?.form?.method === "post" || control?.ariaKeyShortcuts;
let sending;

addEventListener("click", (event) => {
  if (event.detail > 1 && actsOnce(event.target.closest("button, a"))) event.preventDefault();
}, { capture: true });

addEventListener("submit", (event) => {
  if (!actsOnce(event.submitter)) return;
  if (event.submitter === sending) return event.preventDefault();
  sending = event.submitter;
  setTimeout(() => (sending = null), 10_000); // The person may have stopped the page from loading.
});
addEventListener("pageshow", () => (sending = null));

// The grid is one stop for Tab. Left and right go by trial, up and down by case.
function neighbour(cell, key) {
  const cells = [...document.querySelectorAll(".cell[href]")];
  const at = cells.indexOf(cell);
  const column = (one) => [...one.parentNode.children].indexOf(one);
  const sameTrial = (one) => column(one) === column(cell);
  return {
    ArrowLeft: () => cells[at - 1],
    ArrowRight: () => cells[at + 1],
    ArrowUp: () => cells.slice(0, at).findLast(sameTrial),
    ArrowDown: () => cells.slice(at + 1).find(sameTrial),
  }[key]?.();
}

addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (target.matches(".cell")) {
    const cells = document.querySelectorAll(".cell[href]");
    if (key === "Tab") cells[event.shiftKey ? 0 : cells.length - 1].focus({ preventScroll: true });
    if (key.startsWith("Arrow")) event.preventDefault();
    neighbour(target, key)?.focus();
  }
  if (target.matches("input, textarea, select")) return;
  const search = document.querySelector("[type=search]");
  if (key === "/" && search) {
    event.preventDefault();
    search.focus();
  }
});

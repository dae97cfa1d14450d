// Keeps a page up to date without taking away what its reader has typed, ticked, opened or focused. Every page works without it.
"use strict";

const main = document.querySelector("main");
const offline = document.querySelector("#offline");
const patience = 15000;

// patch makes a node like fresh. Children with an ID keep their nodes when they move.
function patch(node, fresh) {
  if (node.nodeName !== fresh.nodeName) return node.replaceWith(fresh);
  if (node.matches?.("#ticks") && node.querySelector("tbody :is(:checked, :focus-visible)")) return; // its rows would move under the reader
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const idOf = (child) => child.getAttribute?.("id");
  const wanted = new Set([...fresh.childNodes].map(idOf));
  const named = new Map();
  for (const child of [...node.childNodes].filter(idOf)) {
    if (wanted.has(idOf(child))) named.set(idOf(child), child);
    else child.remove();
  }
  let next = node.firstChild;
  for (const child of [...fresh.childNodes]) {
    const id = idOf(child);
    while (id && named.has(id) && next && !idOf(next)) {
      const stale = next;
      next = next.nextSibling;
      stale.remove();
    }
    const match = id ? named.get(id) : next && !idOf(next) && next;
    if (match && match === next) next = next.nextSibling;
    else node.insertBefore(match || child, next);
    if (match) patch(match, child);
  }
  while (next) {
    const stale = next;
    next = next.nextSibling;
    stale.remove();
  }
}

let refreshed = new Date();

async function refresh() {
  try {
    const response = await fetch(location.href, { redirect: "manual", signal: AbortSignal.timeout(patience) });
    if (response.status === 401 || response.type === "opaqueredirect") return location.reload(); // to sign in again
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.querySelector("main[data-refresh]");
    if (!fresh) throw new Error(`the answer had the status ${response.status}`);
    const focused = document.activeElement;
    patch(main, fresh);
    if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
    document.title = page.title;
    refreshed = new Date();
    offline.hidden = true;
    showTicks();
  } catch (error) {
    offline.textContent = `The console cannot be reached (${error.message}). This page is from ${refreshed.toLocaleTimeString()}, and keeps trying.`;
    offline.hidden = false;
  }
}

async function keepFresh() {
  for (let seconds; (seconds = Number(main.dataset.refresh)) > 0; ) {
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    await refresh();
  }
}

// showAges keeps a page that is not refreshed from passing for a new one. It goes by the server's clock.
function showAges() {
  const passed = new Date() - refreshed;
  if (passed < 5000) return;
  for (const time of document.querySelectorAll("[data-ago]")) {
    const seconds = (new Date(main.dataset.now) - new Date(time.dateTime) + passed) / 1000;
    const [, size, unit] = [[172800, 86400, "days"], [3600, 3600, "h"], [60, 60, "min"], [0, 1, "s"]].find(([least]) => Math.abs(seconds) >= least);
    const span = `${Math.floor(Math.abs(seconds) / size)} ${unit}`;
    time.textContent = seconds < 0 ? `in ${span}` : `${span} ago`;
  }
}

function showTicks() {
  const none = !document.querySelector("tbody :checked");
  for (const button of document.querySelectorAll("[data-needs-tick]")) button.disabled = none;
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-all]")) {
    for (const box of target.form.querySelectorAll("tbody [type=checkbox]")) box.checked = target.checked;
  }
  showTicks();
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("[type=search]");
  if (event.key === "/" && search && !event.ctrlKey && !event.metaKey && !event.target.matches("input:not([type=checkbox]), select")) {
    event.preventDefault();
    search.focus();
    search.select();
  }
});

if (innerWidth < 700) document.querySelector("#table")?.setAttribute("open", ""); // the map is too wide to take in
addEventListener("pageshow", showTicks);
setInterval(showAges, 1000);
keepFresh();

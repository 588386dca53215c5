// Fetches each page with the sign-in header, keeps it fresh, and sends its forms.

const REFRESH = 2000;
const REFRESH_UNSEEN = 20000;
const PATIENCE = 10000;
const STORED = "handoff.sign-in";

const $ = (id) => document.getElementById(id);
const root = document.documentElement;
const framed = parent !== window;

let token = stored((storage) => storage.getItem(STORED));
let selected = null; // the address of the conversation that Chatwoot has open
let shown = null; // the address of the page on screen
let latest = 0; // an answer to any earlier request is dropped
let clockOffset = 0;
let edited = false; // something in #actions has been typed or chosen
let busy = false;
let refreshTimer, noticeTimer;

// A frame can be denied storage. The sign-in then lasts as long as the frame does.
function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function setToken(value) {
  token = value;
  stored((storage) => (value ? storage.setItem(STORED, value) : storage.removeItem(STORED)));
}

function call(url, options) {
  const headers = token ? { "X-Handoff-Sign-In": token } : {};
  return fetch(url, { headers, cache: "no-store", signal: AbortSignal.timeout(PATIENCE), ...options });
}

async function post(url, fields) {
  try {
    const answer = await (await call(url, { method: "POST", body: new URLSearchParams(fields) })).json();
    return { ...answer, decided: !answer.error, message: (answer.error ?? answer).message?.replaceAll("`", "") };
  } catch {
    return { ok: false, message: "Handoff did not answer, so this may or may not have been done." };
  }
}

// Pages

const address = () => location.pathname + location.search;

function go(url) {
  // A frame's history is Chatwoot's, whose Back button is not ours to fill.
  history[framed ? "replaceState" : "pushState"](null, "", url);
  return load();
}

async function load({ catchUp = false } = {}) {
  clearTimeout(refreshTimer);
  const request = ++latest;
  if (!token) return askForKey("");
  const url = address();
  let response, page;
  try {
    response = await call(url);
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    // Shown as offline below.
  }
  if (request !== latest) return;
  if (response?.status === 401) {
    setToken(null);
    return askForKey("Your sign-in has ended. Sign in again.");
  }
  const fresh = page?.getElementById("page");
  $("offline").hidden = Boolean(fresh);
  // Another conversation's forms must not stay up under this one's address.
  $("page").hidden = !fresh && (url !== shown || $("page").hidden);
  if (fresh) {
    document.title = page.title;
    show(fresh, url, catchUp);
  }
  refreshTimer = setTimeout(load, document.hidden ? REFRESH_UNSEEN : REFRESH);
}

function show(fresh, url, catchUp) {
  $("door").hidden = true;
  if (fresh.dataset.now) clockOffset = fresh.dataset.now * 1000 - Date.now();
  localise(fresh);
  if (url === shown) return update(fresh, catchUp);
  $("page").replaceWith(fresh);
  shown = url;
  edited = false;
  scrollTo(0, 0);
  if (!framed || document.hasFocus()) $("main").focus({ preventScroll: true });
}

function update(fresh, catchUp) {
  const focused = document.activeElement;
  const draft = $("summary")?.value;
  if (catchUp) edited = false;
  const [actions, next] = [$("actions"), fresh.querySelector("#actions")];
  // A half-filled form keeps the epoch that it was begun under, until its writer has been told.
  const moved = actions && actions.dataset.epoch !== next?.dataset.epoch;
  const behind = moved && !catchUp && (edited || draft);
  morph($("page"), fresh, behind ? actions : null);
  if (behind) $("stale").hidden = false;
  if (draft && $("summary") && !$("summary").value) {
    $("summary").value = draft;
    $("summary").closest("details")?.setAttribute("open", "");
  }
  if (!focused.isConnected) ($(focused.id) ?? $("main")).focus({ preventScroll: true });
}

// Changes only what differs, which leaves typing, focus and selection alone.
function morph(old, fresh, spared) {
  if (old === spared) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const rest = [...old.childNodes];
  for (const child of [...fresh.childNodes]) {
    const alike = (node) => node?.nodeName === child.nodeName && node.id === child.id;
    const index = child.id ? rest.findIndex(alike) : alike(rest[0]) ? 0 : -1;
    if (index < 0) {
      old.insertBefore(child, rest[0] ?? null);
    } else {
      for (const node of rest.splice(0, index)) node.remove();
      morph(rest.shift(), child, spared);
    }
  }
  for (const node of rest) node.remove();
}

// Fills in what only the browser knows.
function localise(page) {
  const today = new Date(Date.now() + clockOffset).toDateString();
  for (const time of page.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const day = at.toDateString() === today ? {} : { month: "short", day: "numeric" };
    time.textContent = at.toLocaleString([], { ...day, hour: "numeric", minute: "2-digit" });
    time.title = at.toLocaleString();
  }
  for (const code of page.querySelectorAll("[data-address]")) code.textContent = document.baseURI;
  if (selected) {
    const ariaCurrent = selected === location.href ? "page" : null;
    Object.assign(page.querySelector("#selected"), { href: selected, hidden: false, ariaCurrent });
  }
  countDown(page);
}

// By the server's clock: the reader's may be wrong.
function countDown(page) {
  for (const timer of page.querySelectorAll("[data-until]")) {
    const left = Math.max(0, Math.ceil(timer.dataset.until - (Date.now() + clockOffset) / 1000));
    const [days, hours, minutes] = [left / 86400, (left / 3600) % 24, (left / 60) % 60].map(Math.floor);
    const clock = `${minutes}:${String(left % 60).padStart(2, "0")}`;
    const text = days ? `${days} d ${hours} h` : hours ? `${hours} h ${minutes} min` : clock;
    if (timer.textContent !== text) timer.textContent = text;
  }
}

function notify(message, ok) {
  clearTimeout(noticeTimer);
  $("notice").textContent = message;
  $("notice").className = ok ? "green" : "red";
  noticeTimer = setTimeout(() => ($("notice").textContent = ""), ok ? 5000 : 15000);
}

// Signing in

function askForKey(why) {
  // Hidden, not emptied: a summary that was being written is there again after signing in.
  $("page").hidden = $("offline").hidden = true;
  $("door").hidden = false;
  $("refused").textContent = why;
  document.title = "Sign in · Handoff";
  if (!framed) $("key").focus();
}

async function signIn(key) {
  const answer = await post("console/sign-in", { key });
  if (!answer.ok) return askForKey(answer.message);
  $("key").value = "";
  setToken(answer.token);
  return load();
}

function signOut() {
  setToken(null);
  $("page").replaceChildren();
  shown = null;
  load();
}

function start() {
  const key = location.hash.match(/^#key=(.+)/)?.[1];
  if (!key) return load();
  history.replaceState(null, "", address());
  // Unlike decodeURIComponent, this leaves a stray % in the key alone.
  return signIn(new URLSearchParams(`key=${key.replace(/[+&]/g, encodeURIComponent)}`).get("key"));
}

// What the reader does

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  const fields = new FormData(form);
  if (event.submitter?.name) fields.set(event.submitter.name, event.submitter.value);
  if (form.id === "sign-in") return signIn(fields.get("key"));
  if (form.id === "search") return go(`${form.action}?${new URLSearchParams(fields)}`);
  if (busy) return;
  busy = true;
  const answer = await post(form.action, fields);
  if (answer.ok) form.reset();
  notify(answer.message, answer.ok);
  // A decision on one of these forms has just told the writer where things stand.
  await load({ catchUp: "epoch" in form.elements && answer.decided });
  busy = false;
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]:not([target])");
  if (link && !(event.metaKey || event.ctrlKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    go(link.href);
  }
  // The second half of a double click would land on whatever the first put in its place.
  if (event.detail > 1 && event.target.matches("form button")) event.preventDefault();
  if (event.target.id === "sign-out") signOut();
  if (event.target.id === "catch-up") load({ catchUp: true });
  if (event.target.id === "notice") notify("", true);
});

document.addEventListener("input", (event) => (edited ||= event.target.matches("#actions *")));

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, textarea, select") && $("q")) {
    event.preventDefault();
    $("q").focus();
  }
});

addEventListener("popstate", start);
addEventListener("storage", (event) => {
  if (event.key !== STORED) return;
  token = event.newValue;
  if (token) load();
  else signOut();
});
document.addEventListener("visibilitychange", () => token && !document.hidden && load());
setInterval(() => countDown(document), 250);

// Chatwoot. Its context is unsigned, so it picks the conversation and the theme, and no more.

addEventListener("message", (event) => {
  if (event.source !== parent || event.origin !== root.dataset.chatwoot) return;
  let context;
  try {
    context = JSON.parse(event.data);
  } catch {
    return;
  }
  if (context?.event !== "appContext") return;
  const { conversation, theme } = context.data ?? {};
  if (theme === "light" || theme === "dark") root.dataset.theme = theme;
  const name = `${conversation?.account_id}:${conversation?.id}`;
  const url = new URL(`conversation?name=${name}`, document.baseURI).href;
  if (/^\d+:\d+$/.test(name) && url !== selected) go((selected = url));
});

root.classList.toggle("framed", framed);
if (framed) parent.postMessage("chatwoot-dashboard-app:fetch-info", root.dataset.chatwoot);
start();

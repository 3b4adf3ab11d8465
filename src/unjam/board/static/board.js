// Refreshing, dialogs, toasts and search. The server renders everything, and each page also works without this.
const ANSWER_MS = 10_000;
const TOAST_MS = 12_000;
const LOGGED_OUT = 'Your login has expired. Nothing was changed; reload the page to log in.';
const OWN_ATTRIBUTES = ['open', 'aria-busy'];  // Only the browser knows these, so a refresh keeps them.
const dialog = document.querySelector('dialog');
const search = document.querySelector('.toolbar');
let loadedAt = performance.now();
let newestRefresh = 0;

// Returns one of unjam's pages, or says whether it is a login that is in the way.
async function load(url, options) {
  // fetch refuses a URL with a user and password in it, which a bookmark may have.
  const target = Object.assign(new URL(url), { username: '', password: '', hash: '' });
  try {
    const response = await fetch(target, { redirect: 'manual', headers: { 'X-Unjam-In-Place': '1' }, ...options });
    const page = new DOMParser().parseFromString(await response.text(), 'text/html');
    if (page.getElementById('freshness')) return { page };
    // A proxy asks for a login with a refusal, a redirect or a form.
    return { isLoggedOut: response.ok || response.type === 'opaqueredirect' || [401, 403, 429].includes(response.status) };
  } catch {
    return {};
  }
}

// Changes only what differs, so that selections and open details survive a refresh.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of old.getAttributeNames()) if (!OWN_ATTRIBUTES.includes(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const wanted = new Set([...fresh.children].map(child => child.id));
  for (const child of [...old.children]) if (child.id && !wanted.has(child.id)) child.remove();
  const named = new Map([...old.children].filter(child => child.id).map(child => [child.id, child]));
  let place = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const twin = child.id ? named.get(child.id) : place && !place.id ? place : null;
    if (twin === place && twin) place = place.nextSibling;
    else old.insertBefore(twin ?? child, place);
    if (twin) morph(twin, child);
  }
  while (place?.nextSibling) place.nextSibling.remove();
  place?.remove();
}

// An element that moves loses the focus, and one that stays may have become another button.
// The function that this gives finds the same link again or, if that has gone, stays as near as it can.
function rememberFocus(focused = document.activeElement) {
  const href = focused.getAttribute('href');
  const around = [];
  for (let each = focused.parentElement; each; each = each.parentElement) if (each.id) around.push(each);
  return () => {
    if (!focused.closest('main') && focused.isConnected) return;
    const nearest = around.find(each => each.isConnected);
    const isSame = focused.isConnected && focused.getAttribute('href') === href;
    const target = isSame ? focused : href && nearest?.querySelector(`a[href="${CSS.escape(href)}"]`);
    if (!target && nearest) nearest.tabIndex = -1;
    (target || nearest)?.focus({ preventScroll: true });
  };
}

async function refresh() {
  const turn = ++newestRefresh;
  const { page, isLoggedOut = false } = await load(location.href, { signal: AbortSignal.timeout(ANSWER_MS) });
  if (turn !== newestRefresh) return;
  const pairs = [...document.querySelectorAll('[data-live]')].map(old => [old, page?.getElementById(old.id)]);
  document.body.classList.toggle('lost', !page);
  document.getElementById('lost').hidden = Boolean(page) || isLoggedOut;
  document.getElementById('logged-out').hidden = !isLoggedOut;
  document.title = page?.title ?? `${isLoggedOut ? 'Logged out' : 'No answer'} · unjam`;
  if (!page) return;
  const restoreFocus = rememberFocus();
  for (const [old, fresh] of pairs) if (fresh) morph(old, fresh);
  restoreFocus();
  loadedAt = performance.now();
}

async function keepRefreshing(seconds) {
  for (;;) {
    await new Promise(resolve => setTimeout(resolve, seconds * 1000));
    await refresh();
  }
}

function showAge() {
  const label = document.querySelector('[data-age]');
  if (!label) return;
  const seconds = Number(label.dataset.age) + Math.floor((performance.now() - loadedAt) / 1000);
  label.textContent = seconds < 120 ? `${seconds}s` : seconds < 7200 ? `${Math.floor(seconds / 60)}m` : `${Math.floor(seconds / 3600)}h`;
}

const element = (name, properties) => Object.assign(document.createElement(name), properties);

// `about` names the button and its job, since the answer may come when its reader has moved on.
function toast(about, { page, isLoggedOut }, otherwise) {
  const message = page?.querySelector('.message') ?? element('p', { className: 'banner message critical' });
  const text = message.querySelector('span') ?? element('span', { textContent: isLoggedOut ? LOGGED_OUT : otherwise });
  text.prepend(element('strong', { textContent: about }));
  const close = element('button', { textContent: '×', ariaLabel: 'Dismiss' });
  close.addEventListener('click', () => message.remove());
  message.append(text, close);
  document.querySelector('.toasts').append(message);
  if (message.classList.contains('ok')) setTimeout(() => message.remove(), TOAST_MS);
}

// The newest press wins, so that a store which hangs blocks no other button.
let opening;
async function openDialog(button) {
  if (opening?.href === button.href) return;
  const { href, ariaLabel } = button;
  const restoreFocus = rememberFocus(button);
  opening?.request.abort();
  const request = new AbortController();
  opening = { href, request };
  button.ariaBusy = 'true';
  const answer = await load(href, { signal: request.signal });
  button.ariaBusy = null;
  if (request.signal.aborted) return;
  opening = null;
  const form = answer.page?.querySelector('form.order');
  if (!form) return toast(ariaLabel, answer, 'unjam does not answer. Nothing was changed.');
  form.addEventListener('submit', async event => {
    event.preventDefault();
    Object.assign(form.querySelector('button'), { disabled: true, textContent: 'Working…' });
    form.querySelector('[data-cancel]').textContent = 'Close';
    const outcome = await load(href, { method: 'POST', body: new URLSearchParams(new FormData(form)) });
    if (form.isConnected) dialog.close();
    toast(form.querySelector('h1').textContent, outcome, 'unjam gave no outcome. See the audit trail before you try again.');
    refresh();
  });
  dialog.onclose = restoreFocus;
  dialog.replaceChildren(form);
  dialog.showModal();
}

document.addEventListener('click', event => {
  const button = event.target.closest('[data-dialog], dialog [data-cancel]');
  // The second click of a double click must not land on the dialog that the first has opened.
  if (event.detail > 1 && dialog.contains(event.target.closest('.button'))) return event.preventDefault();
  if (!button) return;
  event.preventDefault();
  if (dialog.contains(button)) dialog.close();
  else openDialog(button);
});

document.addEventListener('keydown', event => {
  if (event.key === ' ' && event.target.matches('a[role=button]')) event.target.click();
  else if (event.key === '/' && search && !dialog.open && event.target.type !== 'search') search.elements.q.focus();
  else return;
  event.preventDefault();
});

const searchQuery = (form = search) => new URLSearchParams([...new FormData(form)].filter(([, value]) => value));

function isSearchEdited() {
  const served = search.cloneNode(true);
  served.reset();
  return String(searchQuery(served)) !== String(searchQuery());
}

let typing;
function applySearch(event) {
  if (event?.type === 'submit') event.preventDefault();
  history.replaceState(null, '', `?${searchQuery()}`);
  clearTimeout(typing);
  typing = setTimeout(refresh, 120);
}
search?.addEventListener('input', applySearch);
search?.addEventListener('submit', applySearch);
// On a slow link the form can be used before this script has arrived.
if (search && isSearchEdited()) applySearch();
// Whoever follows a link to a search has come for its result.
const isSearchAtTop = search && getComputedStyle(search.elements.q).position === 'absolute' && search.elements.q.value;
if (search && searchQuery().size && !location.hash && !isSearchAtTop) document.getElementById('jobs')?.scrollIntoView();

setInterval(showAge, 1000);
if (document.body.dataset.refresh) {
  keepRefreshing(Number(document.body.dataset.refresh));
  document.addEventListener('visibilitychange', () => document.hidden || refresh());
}

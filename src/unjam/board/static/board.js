// Refreshing, dialogs and toasts. The server renders everything, and each page also works without this.
const ANSWER_MS = 10_000;
const TOAST_MS = 12_000;
const dialog = document.querySelector('dialog');
const search = document.querySelector('.toolbar');
let loadedAt = performance.now();
let newestRefresh = 0;

async function load(url, options) {
  // fetch refuses a URL with a user and password in it, which a bookmark may have.
  const target = Object.assign(new URL(url), { username: '', password: '' });
  const response = await fetch(target, options);
  return new DOMParser().parseFromString(await response.text(), 'text/html');
}

// Changes only what differs, so that focus, selections and open details survive a refresh.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of old.getAttributeNames()) if (name !== 'open' && !fresh.hasAttribute(name)) old.removeAttribute(name);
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

async function refresh() {
  const turn = ++newestRefresh;
  const page = await load(location.href, { signal: AbortSignal.timeout(ANSWER_MS) }).catch(() => null);
  if (turn !== newestRefresh) return;
  const pairs = [...document.querySelectorAll('[data-live]')].map(old => [old, page?.getElementById(old.id)]);
  const isLost = pairs.some(([, fresh]) => !fresh); // Also a proxy's error page, or its login form.
  document.body.classList.toggle('lost', isLost);
  document.getElementById('lost').hidden = !isLost;
  document.title = isLost ? 'No answer · unjam' : page.title;
  if (isLost) return;
  for (const [old, fresh] of pairs) morph(old, fresh);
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

function toast(page, otherwise) {
  const message = page?.querySelector('.message') ?? Object.assign(document.createElement('p'), {
    className: 'banner message critical',
    textContent: otherwise,
  });
  const close = Object.assign(document.createElement('button'), { textContent: '×', ariaLabel: 'Dismiss' });
  close.addEventListener('click', () => message.remove());
  message.append(close);
  document.querySelector('.toasts').append(message);
  if (message.classList.contains('ok')) setTimeout(() => message.remove(), TOAST_MS);
}

async function openDialog(button) {
  const url = button.href;
  button.ariaBusy = 'true';
  const page = await load(url).catch(() => null);
  button.ariaBusy = null;
  const form = page?.querySelector('form.order');
  if (!form) return toast(page, 'unjam does not answer. Nothing was changed.');
  if (dialog.open) return;
  form.addEventListener('submit', async event => {
    event.preventDefault();
    Object.assign(form.querySelector('button'), { disabled: true, textContent: 'Working…' });
    form.querySelector('[data-cancel]').textContent = 'Close';
    const answer = await load(url, { method: 'POST', body: new URLSearchParams(new FormData(form)) }).catch(() => null);
    if (form.isConnected) dialog.close();
    toast(answer, 'unjam gave no outcome. See the audit trail before you try again.');
    refresh();
  });
  dialog.replaceChildren(form);
  dialog.showModal();
}

document.addEventListener('click', event => {
  const button = event.target.closest('[data-dialog], dialog [data-cancel]');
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

let typing;
function applySearch(event) {
  if (event.type === 'submit') event.preventDefault();
  const query = new URLSearchParams([...new FormData(search)].filter(([, value]) => value));
  history.replaceState(null, '', `?${query}`);
  clearTimeout(typing);
  typing = setTimeout(refresh, 120);
}
search?.addEventListener('input', applySearch);
search?.addEventListener('submit', applySearch);

setInterval(showAge, 1000);
if (document.body.dataset.refresh) {
  keepRefreshing(Number(document.body.dataset.refresh));
  document.addEventListener('visibilitychange', () => document.hidden || refresh());
}

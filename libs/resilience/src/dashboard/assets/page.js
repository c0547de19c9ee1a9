/* global document, getSelection, innerHeight, location, uPlot */
/** @import { Action, Cell, Field, Panel, Row, View } from '../view.js' */

// Preact writes every value as a text node, so a client's text is never read as markup.
/** @type {typeof import('htm/preact')} */
const { html, render, useEffect, useLayoutEffect, useRef, useState } = Reflect.get(
  globalThis,
  'htmPreact',
);

const RETRY_MS = 1000;
const PATIENCE_MS = 5000;
const OUTCOME_SHOWN_MS = 6000;
const OUTCOME_WIDTH = 340;
const CHART_HEIGHT = 130;
const COLOURS = ['#2f7ed8', '#e8710a', '#9b59d0', '#12a4a4', '#d6409f', '#7f9a1c'];
const AXIS = { stroke: '#7d8896', grid: { stroke: '#8882', width: 1 }, ticks: { show: false } };
const TONES = { none: '', ok: 'Fine', warn: 'Warning', bad: 'Trouble' };
/** @type {Record<string, string>} */
const HINTS = { for: '1h, or 30m, 2d…', reason: '', address: 'or a range', user: 'its id' };

/** @param {number} at */
const clock = (at) => new Date(at).toTimeString().slice(0, 8);

/** @param {number} at */
function moment(at) {
  const date = new Date(at);
  if (date.toDateString() === new Date().toDateString()) return clock(at);
  return `${date.toLocaleDateString('en', { month: 'short', day: 'numeric' })} ${clock(at)}`;
}

/**
 * Asks the page's own URL, and throws the cause of a failure in plain words.
 * @param {RequestInit} options
 */
async function ask(options, all = false) {
  const query = all ? `${location.search || '?'}&all` : location.search;
  const response = await fetch(location.origin + location.pathname + query, {
    ...options,
    headers: { accept: 'application/json', ...options.headers },
    redirect: 'manual',
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(({ name }) => {
    const isSlow = name === 'TimeoutError';
    throw new Error(isSlow ? 'The server did not answer in time' : 'The server cannot be reached');
  });
  const { ok, status, type } = response;
  const body = await response.json().catch(() => undefined);
  if (ok && body) return body;
  if (body?.refused) throw new Error(body.refused);
  if (ok || type === 'opaqueredirect' || status === 401 || status === 403) {
    throw new Error('You are no longer let in: reload the page to sign in');
  }
  throw new Error(`The server answered with an error (${status})`);
}

/** @param {Node | null} node */
function isSelected(node) {
  const selection = getSelection();
  return !!node && selection?.isCollapsed === false && selection.containsNode(node, true);
}

/**
 * Text stands still while it is selected, so that it can be copied.
 * @param {{ value: Cell }} props
 */
function Text({ value }) {
  const element = useRef(null);
  const shown = useRef('');
  if (!isSelected(element.current)) {
    shown.current = typeof value === 'string' ? value : moment(value.at);
  }
  return html`<span ref=${element}>${shown.current}</span>`;
}

/** @typedef {(action: Action, button: Element) => void} Choose */

/** @param {{ actions?: readonly Action[], choose: Choose }} props */
function Buttons({ actions = [], choose }) {
  // Keyed by place, so that the focus stays when Pause becomes Resume.
  const buttons = actions.map(
    (action) =>
      html`<button
        title=${action.question}
        onClick=${(/** @type {{ currentTarget: Element }} */ event) => choose(action, event.currentTarget)}
      >
        ${action.label}
      </button>`,
  );
  return actions.length > 0 && html`<div class="buttons">${buttons}</div>`;
}

/** @param {{ row: Row, columns: Panel['columns'], choose: Choose }} props */
function TableRow({ row, columns, choose }) {
  const {
    key,
    tone,
    cells: [name, ...cells],
    notes = [],
    settings,
    actions,
  } = row;
  const hasDetails = notes.length > 0 || !!settings;
  const buttons = html`<${Buttons} actions=${actions} choose=${choose} />`;
  return html`<tbody class=${tone} data-key=${key}>
    <tr>
      <th scope="row">
        ${TONES[tone] && html`<i role="img" aria-label=${TONES[tone]} />`}<${Text} value=${name} />
      </th>
      ${cells.map((cell, index) => html`<td data-label=${columns[index + 1]}><${Text} value=${cell} /></td>`)}
      ${!hasDetails && !!actions?.length && html`<td class="beside">${buttons}</td>`}
    </tr>
    ${
      hasDetails &&
      html`<tr>
        <td colspan=${columns.length + 1}>
          <div class="details">
            <div>
              ${notes.map((note) => html`<p><${Text} value=${note} /></p>`)}
              ${settings && html`<small key="settings"><${Text} value=${settings} /></small>`}
            </div>
            ${buttons}
          </div>
        </td>
      </tr>`
    }
  </tbody>`;
}

/**
 * The rows that were there keep their order, and each new one goes before the row that follows it.
 * @param {readonly Row[]} rows
 * @param {string[]} earlierKeys
 */
function inEarlierOrder(rows, earlierKeys) {
  const byKey = new Map(rows.map((row) => [row.key, row]));
  const ordered = earlierKeys.flatMap((key) => byKey.get(key) ?? []);
  let next = ordered.length;
  for (const row of [...rows].reverse()) {
    if (ordered.includes(row)) next = ordered.indexOf(row);
    else ordered.splice(next, 0, row);
  }
  return ordered;
}

/** @param {{ panel: Panel, choose: Choose }} props */
function Table({ panel: { title, columns, rows }, choose }) {
  const table = useRef(/** @type {HTMLElement | null} */ (null));
  const order = useRef(/** @type {string[]} */ ([]));
  // A row that moves loses its focus and selection, and slips from under the pointer.
  const isInUse = table.current?.matches(':hover, :focus-within') || isSelected(table.current);
  const shown = isInUse ? inEarlierOrder(rows, order.current) : rows;
  const isHeld = shown.some((row, index) => row !== rows[index]);
  order.current = shown.map(({ key }) => key);
  return html`<table ref=${table} aria-label=${title}>
    ${
      isHeld &&
      html`<caption>
        Rows keep their order while the pointer or the focus is on them.
      </caption>`
    }
    <thead>
      <tr>
        ${columns.map((column) => html`<th scope="col">${column}</th>`)}
      </tr>
    </thead>
    ${shown.map((row) => html`<${TableRow} key=${row.key} ...${{ row, columns, choose }} />`)}
  </table>`;
}

/**
 * A line keeps its colour for as long as it is drawn.
 * @param {Map<string, string>} colours
 * @param {string[]} names
 */
function assignColours(colours, names) {
  for (const name of colours.keys()) if (!names.includes(name)) colours.delete(name);
  for (const name of names.filter((name) => !colours.has(name))) {
    const taken = [...colours.values()];
    colours.set(name, COLOURS.find((colour) => !taken.includes(colour)) ?? COLOURS[0]);
  }
}

/** @param {{ chart: NonNullable<Panel['chart']>, view: View }} props */
function Chart({ chart: { title, series }, view: { at, stepMs } }) {
  const holder = useRef(/** @type {HTMLElement} */ (/** @type {unknown} */ (null)));
  const plot = useRef(/** @type {uPlot | undefined} */ (undefined));
  const colours = useRef(new Map()).current;
  const names = series.map(({ name }) => name);
  assignColours(colours, names);

  useLayoutEffect(() => {
    const lines = names.map((name) => {
      const stroke = colours.get(name);
      return { stroke, fill: `${stroke}18`, width: 2, points: { show: false } };
    });
    /** @type {uPlot.Options} */
    const options = {
      width: holder.current.clientWidth,
      height: CHART_HEIGHT,
      series: [{}, ...lines],
      axes: [
        {
          ...AXIS,
          size: 24,
          space: 90,
          values: (_plot, ticks) => ticks.map((tick) => clock(tick * 1000)),
        },
        AXIS,
      ],
      scales: { y: { range: (_plot, _min, max) => [0, Math.max(1, max * 1.1)] } },
      legend: { show: false },
      cursor: { show: false },
    };
    const created = (plot.current = new uPlot(options, [[]], holder.current));
    return () => created.destroy();
  }, [JSON.stringify(names)]);

  useLayoutEffect(() => {
    const points = series[0].values;
    const times = points.map((_value, index) => (at - (points.length - 1 - index) * stepMs) / 1000);
    plot.current?.setSize({ width: holder.current.clientWidth, height: CHART_HEIGHT });
    plot.current?.setData([times, ...series.map(({ values }) => [...values])]);
  });

  const legend = names.map(
    (name) =>
      html`<span key=${name}
        ><b aria-hidden="true" style=${{ color: colours.get(name) }}>━</b> ${name}</span
      >`,
  );
  return html`<figure>
    <figcaption><span>${title}</span>${legend}</figcaption>
    <div ref=${holder} aria-hidden="true" />
  </figure>`;
}

/** @param {{ panel: Panel, view: View, isStale: boolean, choose: Choose, showAll(): void }} props */
function Section({ panel, view, isStale, choose, showAll }) {
  const { title, rows, whenEmpty, hidden, isCut, notice, chart, actions } = panel;
  return html`<section>
    <div class="details">
      <h2>${title}</h2>
      ${isStale && html`<p class="notice bad">As of ${moment(view.at)}</p>`}
      <${Buttons} actions=${actions} choose=${choose} />
    </div>
    ${!!notice && html`<p class="notice warn">${notice}</p>`}
    ${rows.length > 0 ? html`<${Table} ...${{ panel, choose }} />` : html`<small>${whenEmpty}</small>`}
    ${(isCut || !!hidden) && html`<button onClick=${showAll}>Show ${isCut ? '' : hidden} more</button>`}
    ${!!chart?.series.length && html`<${Chart} ...${{ chart, view }} />`}
  </section>`;
}

/** @param {{ field: Field }} props */
function Input({ field: { name, current } }) {
  return html`<label>
    <span>${name}${current && html`<small>now ${current}</small>`}</span>
    <input name=${name} placeholder=${HINTS[name] ?? 'unchanged'} />
  </label>`;
}

/** @param {{ action: Action, close(outcome?: string): void }} props */
function Confirmation({ action: { label, question, request, fields, warnings = [] }, close }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  const [state, setState] = useState({ isSending: false, error: '' });
  useLayoutEffect(() => dialog.current?.showModal(), []);

  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  async function submit(event) {
    event.preventDefault();
    const filled = [...new FormData(event.target)].filter(([, value]) => String(value).trim());
    const body = JSON.stringify({ ...Object.fromEntries(filled), ...request });
    setState({ isSending: true, error: '' });
    try {
      const headers = { 'content-type': 'application/json' };
      const { done } = await ask({ method: 'POST', headers, body });
      dialog.current?.close(done);
    } catch (error) {
      setState({ isSending: false, error: /** @type {Error} */ (error).message });
    }
  }

  return html`<dialog
    ref=${dialog}
    aria-labelledby="question"
    onclose=${() => close(dialog.current?.returnValue)}
  >
    <form onSubmit=${submit} autocomplete="off">
      <h2 id="question">${question}</h2>
      ${warnings.map((warning) => html`<p class="warn">${warning}</p>`)}
      ${fields.map((field) => html`<${Input} field=${field} />`)}
      <p role="alert" class="bad">${state.error}</p>
      <div class="buttons">
        <button type="button" onClick=${() => dialog.current?.close()}>Cancel</button>
        <button class="primary" disabled=${state.isSending}>${label}</button>
      </div>
    </form>
  </dialog>`;
}

/**
 * Says what was done, where its button was. It is not in the row, which the action may remove.
 * @param {{ outcome?: { text: string, place: DOMRect }, dismiss(): void }} props
 */
function Outcome({ outcome, dismiss }) {
  useEffect(() => {
    const timer = setTimeout(dismiss, OUTCOME_SHOWN_MS);
    return () => clearTimeout(timer);
  }, [outcome]);
  return html`<div role="status">
    ${outcome && html`<p class="outcome ok" style=${styleBeside(outcome.place)}>${outcome.text}</p>`}
  </div>`;
}

/**
 * Below a button or above it, whichever has more room, and within the window.
 * @param {DOMRect} button
 */
function styleBeside({ top, bottom, right }) {
  const { clientWidth } = document.documentElement;
  return {
    maxWidth: `${OUTCOME_WIDTH}px`,
    right: `${Math.max(0, clientWidth - Math.max(right, OUTCOME_WIDTH))}px`,
    ...(top < innerHeight / 2 ? { top: `${bottom}px` } : { bottom: `${innerHeight - top}px` }),
  };
}

/** @param {boolean} all */
function useView(all) {
  const [state, setState] = useState(/** @type {{ view?: View, cause?: string }} */ ({}));
  useEffect(() => {
    let isCurrent = true;
    async function refresh() {
      if (!isCurrent) return;
      try {
        /** @type {View} */
        const view = await ask({}, all);
        if (!view.panels) throw new Error('Something other than the dashboard answered');
        if (isCurrent) setState({ view });
        setTimeout(refresh, view.refreshMs);
      } catch (error) {
        setState(({ view }) => ({ view, cause: /** @type {Error} */ (error).message }));
        setTimeout(refresh, RETRY_MS);
      }
    }
    refresh();
    return () => void (isCurrent = false);
  }, [all]);
  return state;
}

function Page() {
  const [all, setAll] = useState(false);
  const [choice, setChoice] = useState(
    /** @type {{ action: Action, place: DOMRect } | undefined} */ (undefined),
  );
  const [outcome, setOutcome] = useState(
    /** @type {{ text: string, place: DOMRect } | undefined} */ (undefined),
  );
  const { view, cause } = useView(all);
  const causes = [cause, view && `The figures below are from ${moment(view.at)}`].filter(Boolean);
  const { tone, headline, findings } = cause
    ? {
        tone: 'bad',
        headline: 'No answer',
        findings: causes.map((text) => ({ tone: 'bad', text })),
      }
    : (view ?? { tone: 'none', headline: 'Loading', findings: [] });
  useEffect(() => void (document.title = `${headline} · Resilience dashboard`), [headline]);

  const showAll = () => setAll(true);
  /** @type {Choose} */
  const choose = (action, button) => setChoice({ action, place: button.getBoundingClientRect() });
  const close = (text = '') => {
    if (text && choice) setOutcome({ text, place: choice.place });
    setChoice(undefined);
  };
  const isStale = !!cause;
  // The live regions hold no figure that moves, so a screen reader hears only changes.
  return html`<header class=${tone}>
      <div aria-live="polite">
        <h1>${headline}</h1>
        <ul>
          ${findings.map(({ tone, text }) => html`<li key=${text} class=${tone}>${text}</li>`)}
        </ul>
      </div>
      <small>${view && `${view.scope} · ${clock(view.at)}`}</small>
    </header>
    <${Outcome} outcome=${outcome} dismiss=${() => setOutcome(undefined)} />
    <main class=${isStale ? 'stale' : ''}>
      ${view?.panels.map((panel) => html`<${Section} key=${panel.title} ...${{ panel, view, isStale, choose, showAll }} />`)}
    </main>
    ${choice && html`<${Confirmation} action=${choice.action} close=${close} />`}`;
}

render(html`<${Page} />`, document.body);

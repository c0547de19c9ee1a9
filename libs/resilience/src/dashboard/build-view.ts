import { hostname } from 'node:os';
import { problemsOf, type Problem } from '../telemetry/problems.js';
import type { Snapshot } from '../telemetry/snapshot.js';
import { amount } from './format.js';
import type { History } from './history.js';
import type { Interval } from './interval.js';
import { labelOf, PANELS, refusalRates, type Panel } from './panels.js';
import type { PanelView, View } from './view.js';

const MOST_ROWS = 10;
const MOST_FINDINGS = 8;
const URGENCY = { ok: 0, warn: 1, bad: 2 };

export function buildView(history: History, snapshot: Snapshot, nowMs: number): View {
  const recent = history.recent(snapshot, nowMs);
  const problems = problemsOf(snapshot);
  const refusing = refusalFindings(recent);
  const findings = [...problems.map(({ text }) => text), ...refusing];
  const hidden = findings.splice(MOST_FINDINGS).length;
  const epochOffsetMs = Date.now() - nowMs;
  return {
    instance: `${hostname()}, process ${process.pid}`,
    ...verdictOn(problems, refusing.length > 0),
    findings: hidden > 0 ? [...findings, `and ${hidden} more`] : findings,
    times: history.timesMs().map((atMs) => (epochOffsetMs + atMs) / 1000),
    panels: PANELS.map((panel) => panelView(panel, history, recent)),
  };
}

function verdictOn([worst]: Problem[], isRefusing: boolean): Pick<View, 'tone' | 'headline'> {
  if (worst?.severity === 'down') return { tone: 'bad', headline: 'Not ready' };
  if (worst) return { tone: 'warn', headline: 'Degraded' };
  return isRefusing
    ? { tone: 'warn', headline: 'Refusing calls' }
    : { tone: 'ok', headline: 'All clear' };
}

function refusalFindings(recent: Interval): string[] {
  const rates = refusalRates(recent);
  const total = recent.now.refusals
    .filter(({ shadow }) => !shadow)
    .reduce((sum, kind) => sum + (rates.get(labelOf(kind)) ?? 0), 0);
  return total > 0 ? [`${amount(total)} refusals a second`] : [];
}

function panelView(panel: Panel, history: History, recent: Interval): PanelView {
  const { title, chartTitle, columns, whenEmpty } = panel;
  const rows = panel
    .rows(recent)
    .sort((a, b) => URGENCY[b.tone] - URGENCY[a.tone] || (b.weight ?? 0) - (a.weight ?? 0));
  const hidden = rows.splice(MOST_ROWS).length;
  const note = hidden > 0 ? `And ${hidden} more.` : rows.length === 0 ? whenEmpty : '';
  return { title, chartTitle, columns, rows, note, series: history.seriesOf(panel) };
}

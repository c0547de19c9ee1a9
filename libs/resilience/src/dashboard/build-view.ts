import { SAMPLE_INTERVAL_MS } from '../nest/operations/status-monitor.js';
import { distinct, worstFirst, type Problem, type Severity } from '../telemetry/problems.js';
import type { FleetReading } from './fleet-reader.js';
import { instances, outOf } from '../telemetry/format.js';
import {
  clientsPanel,
  controlsPanel,
  failedJobsPanel,
  instancesPanel,
  timelinePanel,
} from './incident-panels.js';
import {
  circuitsPanel,
  queuesPanel,
  rateLimitsPanel,
  retriesPanel,
  toneOf,
  upstreamsPanel,
} from './policy-panels.js';
import type { Audience, Panel, Tone, View } from './view.js';

const MOST_ROWS = { policies: 50, others: 10 };
const MOST_FINDINGS = 8;
const URGENCY: Record<Tone, number> = { none: 0, ok: 0, warn: 1, bad: 2 };
const HEADLINES: Record<Severity, string> = {
  refusing: 'Refusing calls',
  degraded: 'Degraded',
  failing: 'Degraded',
  down: 'Not ready',
};

export function buildView(reading: FleetReading, audience: Audience): View {
  const problems = fleetProblems(reading);
  const findings = problems.map((problem) => ({ tone: toneOf([problem]), text: problem.text }));
  const hidden = findings.splice(MOST_FINDINGS).length;
  const size = reading.instances.length;
  const policies = (panel: Panel) => fitTo(audience, panel, MOST_ROWS.policies);
  const others = (panel: Panel) => fitTo(audience, panel, MOST_ROWS.others);
  const hasRows = ({ rows }: Panel) => rows.length > 0;
  const panels = [
    ...[upstreamsPanel(reading, audience)].filter(hasRows).map(policies),
    ...[circuitsPanel(reading, audience), queuesPanel(reading), rateLimitsPanel(reading)].map(
      policies,
    ),
    ...[clientsPanel, instancesPanel, controlsPanel, failedJobsPanel, timelinePanel].map(
      (panelOf) => others(panelOf(reading, audience)),
    ),
    ...[retriesPanel(reading)].filter(hasRows).map(policies),
  ];
  return {
    tone: toneOf(problems),
    headline: problems[0] ? HEADLINES[problems[0].severity] : 'All clear',
    findings: hidden > 0 ? [...findings, { tone: 'none', text: `and ${hidden} more` }] : findings,
    scope: reading.isCutOff ? 'This instance alone' : instances(size),
    at: reading.at,
    // Each refresh has every instance answer.
    refreshMs: Math.max(1000, 50 * size),
    stepMs: SAMPLE_INTERVAL_MS,
    panels,
  };
}

/** Each problem once, worst first, with how many instances have it if some do not. */
function fleetProblems({
  instances: all,
  silent,
  isCutOff,
}: FleetReading): Omit<Problem, 'subject'>[] {
  const byText = new Map<string, { severity: Severity; count: number }>();
  for (const { text, severity } of all
    .flatMap(({ problems }) => distinct(problems))
    .sort(worstFirst)) {
    const seen = byText.get(text) ?? { severity, count: 0 };
    byText.set(text, { ...seen, count: seen.count + 1 });
  }
  const problems = Array.from(byText, ([text, { severity, count }]) => {
    const isPartial = count < all.length && severity !== 'refusing';
    return { severity, text: isPartial ? `${text} (on ${outOf(count, all.length)})` : text };
  });
  const unread = silent.filter(({ hasReplied }) => hasReplied).length;
  const lost = silent.length - unread;
  if (lost > 0) problems.push({ severity: 'failing', text: `No answer from ${instances(lost)}` });
  if (unread > 0) {
    problems.push({ severity: 'degraded', text: `No figures from ${instances(unread)}` });
  }
  if (isCutOff) problems.push({ severity: 'degraded', text: 'Only this instance is shown' });
  return problems.sort(worstFirst);
}

function fitTo({ hasActions, showsAll }: Audience, panel: Panel, mostRows: number): Panel {
  const rows = panel.rows.toSorted((a, b) => URGENCY[b.tone] - URGENCY[a.tone]);
  const hidden = showsAll ? 0 : rows.splice(mostRows).length;
  if (hasActions) return { ...panel, rows, hidden };
  return { ...panel, rows: rows.map((row) => ({ ...row, actions: [] })), hidden, actions: [] };
}

import { worstFirst, type Problem, type Severity } from '../telemetry/problems.js';
import type { Action, Tone } from './view.js';

/** Who is looking. */
export interface Audience {
  readonly isPublic: boolean;
  readonly hasActions: boolean;
  readonly showsAll: boolean;
}

const TONES: Record<Severity, Tone> = {
  refusing: 'warn',
  degraded: 'warn',
  failing: 'bad',
  down: 'bad',
};

/** Rows and the headline both get their tone here, so that they cannot disagree. */
export function toneOf(problems: readonly Pick<Problem, 'severity'>[]): Tone {
  const [worst] = problems.toSorted(worstFirst);
  return worst ? TONES[worst.severity] : 'ok';
}

export function button(
  label: string,
  question: string,
  request: Action['request'],
  fields: readonly string[] = [],
): Action {
  return { label, question, request, fields: [...fields, 'reason'] };
}

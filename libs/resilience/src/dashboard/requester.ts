import type { IncomingHttpHeaders } from 'node:http';
import type { RouteRequest } from '../nest/operations/route-controller.js';

const NAMING_FIELDS = ['email', 'username', 'name', 'id', 'sub'];
const LONGEST_NAME = 80;

/**
 * A browser sends cookies and Basic credentials for any site, so a guard cannot tell. It goes by
 * headers that no script can set, and so holds whatever the app's CORS allows.
 */
export function isFromAnotherSite({ origin, host, ...headers }: IncomingHttpHeaders): boolean {
  const site = headers['sec-fetch-site'];
  if (site !== undefined) return site !== 'same-origin';
  // Over plain HTTP a browser sends only this one. What sends neither is not a browser.
  return origin !== undefined && (!URL.canParse(origin) || new URL(origin).host !== host);
}

/** Who the app's guard has let in. */
export function operatorOf({ user, headers, ip = 'an unknown address' }: RouteRequest): string {
  const fields = Object(user) as Record<string, unknown>;
  const basic = /^basic +(\S+)/i.exec(headers.authorization ?? '')?.[1] ?? '';
  // With no password, the user's place often holds a token.
  const basicUser = /^([^:]+):./.exec(Buffer.from(basic, 'base64').toString())?.[1];
  const name = [user, ...NAMING_FIELDS.map((field) => fields[field]), basicUser].find(
    (value): value is string | number =>
      typeof value === 'number' || (typeof value === 'string' && value !== ''),
  );
  return name === undefined ? ip : `${String(name).slice(0, LONGEST_NAME)} (${ip})`;
}

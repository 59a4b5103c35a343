// CSRF protection, and CORS for `allowedOrigins`.
import { HttpError } from './http.ts';

function isSameOrigin({ headers, url }: Request): boolean {
  // Sec-Fetch-Site stays correct behind a proxy, but browsers send it only over HTTPS and to localhost.
  const fetchSite = headers.get('sec-fetch-site');
  if (fetchSite) return fetchSite === 'same-origin' || fetchSite === 'none';
  const origin = headers.get('origin');
  if (origin === null) return true;
  const host = headers.get('host') ?? new URL(url).host;
  return URL.parse(origin)?.host === host;
}

/** Throws a 403 error if a page on another origin sent `request`. */
export function assertSameOrigin(request: Request): void {
  if (isSameOrigin(request)) return;
  throw new HttpError(403, 'forbidden_origin', "The request's origin is not in `allowedOrigins`.");
}

export function createPreflightResponse({ headers }: Request): Response {
  return new Response(null, {
    status: 204,
    headers: {
      'access-control-allow-methods': 'GET, POST',
      'access-control-allow-headers': headers.get('access-control-request-headers') ?? '',
      'access-control-max-age': '600',
    },
  });
}

/** Returns a copy of `response`, since a redirect from `authenticate` has immutable headers. */
export function addCorsHeaders(response: Response, origin: string): Response {
  const copy = new Response(response.body, response);
  copy.headers.set('access-control-allow-origin', origin);
  copy.headers.set('access-control-allow-credentials', 'true');
  copy.headers.append('vary', 'origin');
  return copy;
}

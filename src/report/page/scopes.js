// Scopes nest at slashes, and at the dots of a module's path, as they do in rows.cpp.

/** The scopes from the outermost down to `scope` itself, as "a", "a.b" and "a.b/c". */
export function scopeChain(scope) {
  if (scope === "") return [];
  const ends = [...scope.matchAll(/(?<!^)[./]/g)].map((match) => match.index);
  return [...ends, scope.length].map((end) => scope.slice(0, end));
}

/** What is left of `name` within `scope`, or all of it if it is not there. */
export const withinScope = (scope, name) =>
  scope !== "" && (name.startsWith(`${scope}/`) || name.startsWith(`${scope}.`))
    ? name.slice(scope.length + 1)
    : name;

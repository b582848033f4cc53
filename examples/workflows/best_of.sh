#!/bin/sh
# Three candidates. The checks rule out any that is wrong, and a judge picks among the rest.
. "$(dirname "$0")/setup.sh"

judge='shortest=$(wc -c "$OFFSHOOT_INPUTS"/agents/*/diff.patch | sort -n | head -1)
echo "{\"winner\": \"$(basename "$(dirname "$shortest")")\", \"reason\": \"It is the shortest.\"}"'

offshoot workflow - <<END
{ "pattern": "best_of",
  "agent": { "task": "Fix add() and mul().", $common, "checks": ["sh test.sh"] },
  "variants": [
    { "task": $(task "$fix_add" "Fix add() and mul() as fast as you can.") },
    { "task": $(task "$fix_add; $fix_mul; echo '# Fixed.' >> mul.sh" "Fix add() and mul(), and document them.") },
    { "task": $(task "$fix_add; $fix_mul" "Fix add() and mul() with the smallest change.") } ],
  "judge": { "task": $(task "$judge" "Prefer the smallest correct change.") } }
END
merge

#!/bin/sh
# Attempts in turn. The script mends mul() only once it has the evidence of a failure.
. "$(dirname "$0")/setup.sh"

script="$fix_add; if [ -d \"\$OFFSHOOT_INPUTS/agents\" ]; then $fix_mul; fi"

offshoot workflow - <<END
{ "pattern": "retry", "attempts": 3,
  "agent": { "task": $(task "$script" "Make test.sh pass."), $common, "checks": ["sh test.sh"] } }
END
merge

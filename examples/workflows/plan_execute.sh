#!/bin/sh
# A planner splits the work into steps. They run at once, and are checked together.
. "$(dirname "$0")/setup.sh"

planner="cat <<'PLAN'
{\"steps\": [{\"id\": \"add\", \"task\": \"$fix_add\", \"write\": [\"add.sh\"]},
           {\"id\": \"mul\", \"task\": \"$fix_mul\", \"write\": [\"mul.sh\"]}]}
PLAN"

offshoot workflow - <<END
{ "pattern": "plan_execute",
  "agent": { "task": "Fix add() and mul().", $common, "checks": ["sh test.sh"] },
  "planner": { "task": $(task "$planner" "Plan one step for each file.") } }
END
merge

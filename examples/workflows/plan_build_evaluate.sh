#!/bin/sh
# A plan, a generator and a fresh evaluator. The scripts take two rounds to agree.
. "$(dirname "$0")/setup.sh"

generator="if [ -e \"\$OFFSHOOT_INPUTS/notes/feedback\" ]; then $fix_mul; else $fix_add; fi"
evaluator='grep -q mul.sh "$OFFSHOOT_INPUTS/diff.patch" && approved=true || approved=false
echo "{\"approved\": $approved, \"feedback\": \"The plan has mul() too.\"}"'

offshoot workflow - <<END
{ "pattern": "plan_build_evaluate", "rounds": 3,
  "agent": { "task": $(task "$generator" "Fix add() and mul()."), $common, "checks": ["sh test.sh"] },
  "planner": { "task": $(task "echo 'add 2 3 must print 5, and mul 2 3 must print 6.'" "Keep the plan short.") },
  "evaluator": { "task": $(task "$evaluator" "Evaluate the change.") } }
END
merge

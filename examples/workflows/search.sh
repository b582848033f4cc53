#!/bin/sh
# A beam search. At each level the best child is forked, and score.sh says which that is.
. "$(dirname "$0")/setup.sh"

script="case \$(cat \"\$OFFSHOOT_INPUTS/notes/step\") in *-1) $fix_add;; *) $fix_mul;; esac"

offshoot workflow - <<END
{ "pattern": "search", "width": 2, "depth": 2, "score": "sh score.sh",
  "agent": { "task": $(task "$script" "Fix one function that is wrong, and only one."), $common } }
END
merge

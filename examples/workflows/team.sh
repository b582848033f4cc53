#!/bin/sh
# Two peers, each of whom has one file, and only one of whom is told what the other must do.
#
#     team.sh claude codex    # a mixed team
. "$(dirname "$0")/setup.sh"

offshoot run --detach --backend "$backend" --team maths --name builder --files mul.sh "$(pick \
    "\$OFFSHOOT channel receive && $fix_mul" \
    "Wait for a message from your peer, and do what it asks.")"

backend=${2:-$backend}
offshoot run --detach --backend "$backend" --team maths --name finder --files add.sh "$(pick \
    "\$OFFSHOOT channel send --to builder 'mul() adds. Make it multiply.' && $fix_add" \
    "Fix add(). Tell your peer, builder, that mul() adds and must multiply.")"

offshoot wait finder
offshoot wait builder
offshoot show builder --part messages
merge builder finder

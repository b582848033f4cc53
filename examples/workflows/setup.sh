# Shared by the examples: a small repository with two bugs, and an Offshoot state of their own.
# Each example takes a backend: shell (the default; needs no account), claude or codex.
set -eu
backend=${1:-shell}
scratch=$(mktemp -d /var/tmp/offshoot-example.XXXXXX)
trap 'rm -rf "$scratch" 2>/dev/null || true' EXIT
export OFFSHOOT_HOME="$scratch/state"
mkdir "$scratch/repo" && cd "$scratch/repo" && git init -q

echo 'add() { echo $(($1 - $2)); }' > add.sh
echo 'mul() { echo $(($1 + $2)); }' > mul.sh
cat > score.sh <<'END'
# Prints how many of the two functions are right.
. ./add.sh; . ./mul.sh
echo $(( ($(add 2 3) == 5) + ($(mul 2 3) == 6) ))
END
echo 'test "$(sh score.sh)" = 2' > test.sh

fix_add="echo 'add() { echo \$((\$1 + \$2)); }' > add.sh"
fix_mul="echo 'mul() { echo \$((\$1 * \$2)); }' > mul.sh"

# pick SCRIPT PROSE: a script stands in for the model when the backend is shell.
pick() { if [ "$backend" = shell ]; then printf '%s\n' "$1"; else printf '%s\n' "$2"; fi; }

# task SCRIPT PROSE: the same as a JSON string.
task() { printf '"%s"' "$(pick "$1" "$2" | sed 's/[\\"]/\\&/g; s/$/\\n/' | tr -d '\n')"; }

# The fields of `agent` that the examples have in common.
common='"fork": "fresh", "backend": "'$backend'", "inputs": {"files": ["*.sh"]}, "write": ["add.sh", "mul.sh"]'

# merge [CHILD...]: merges the last run, or the children named, and proves that it worked.
merge() { offshoot merge "${@:-last}" && sh test.sh && echo "test.sh passes in the parent's tree."; }

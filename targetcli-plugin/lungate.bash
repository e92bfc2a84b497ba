# shellcheck shell=bash
# Bash completion for lungate. The program knows its own words.
_lungate() {
    mapfile -t COMPREPLY < <("$1" --complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null | grep .)
}
complete -o default -F _lungate lungate

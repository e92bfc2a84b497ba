# shellcheck shell=bash
# Bash completion for lungate-volume, from the program's own help.
_lungate_volume() {
    local typed=("${COMP_WORDS[@]:1:COMP_CWORD-1}") length=1 offers
    [[ ${typed[0]-} != snapshot ]] || length=2
    if ((${#typed[@]} < length)); then
        offers=$("$1" --help | sed -nE "s/^  ${typed[0]:+snapshot }([a-z]+) .*(ADDRESS|SOURCE).*/\1/p")
    else
        offers=$("$1" "${typed[@]:0:length}" --help 2>/dev/null | grep -o -- ' --[a-z-]*')
    fi
    mapfile -t COMPREPLY < <(compgen -W "$offers" -- "$2" | sort -u)
}
complete -F _lungate_volume lungate-volume

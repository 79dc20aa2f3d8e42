# Makes sure that the box has the guest with this digest, then becomes its bridge.
# It is one compound command, so that the shell has read all of it before the guest's bytes follow.
{
    intact() {
        [ -f "$1" ] || return 1
        if command -v sha256sum >/dev/null; then
            [ "$(sha256sum <"$1")" = "$digest  -" ] || return 1
        fi
        "$1" verify "$digest"
    }
    # All of the upload is read even if the disk fills, so that the next one starts at its own first byte.
    receive() {
        head -c "$size" | { cat >"$1" || cat >/dev/null; }
    }
    for folder in "${XDG_CACHE_HOME:-$HOME/.cache}/boxlink" "/var/tmp/boxlink-$(id -u)" "/tmp/boxlink-$(id -u)"; do
        mkdir -p "$folder" 2>/dev/null && [ -O "$folder" ] && [ ! -L "$folder" ] && [ -w "$folder" ] || continue
        # An upload that was killed has left its file.
        for partial in "$folder"/guest-*.*; do
            [ ! -f "$partial" ] || kill -0 "${partial##*.}" 2>/dev/null || rm -f "$partial"
        done
        guest=$folder/guest-$digest
        if ! intact "$guest" 2>/dev/null; then
            printf '\n%s\n' "$send"
            { receive "$guest.$$" && chmod 755 "$guest.$$" && intact "$guest.$$" && mv -f "$guest.$$" "$guest"; } || {
                rm -f "$guest.$$"
                continue
            }
        fi
        exec "$guest" bridge "$id"
    done
    echo "there is no folder in which the guest can be stored and run" >&2
    exit 1
}

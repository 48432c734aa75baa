#!/usr/bin/env bash
# Copies one stream's log while it is being written. The copy holds every message that was
# acknowledged before this began. Running it again copies only what has changed, and drops from the
# copy the segments that retention has removed. It changes nothing unless the source is the copy's
# own log, grown longer.
set -euo pipefail
export LC_ALL=C

if (($# != 2)); then
    echo "usage: $0 STREAM_DIRECTORY [HOST:]COPY_DIRECTORY" >&2
    exit 2
fi
source=$1 copy=$2
only_segments=(--include '[0-9]*-[0-9]*.log' --exclude '*')
scratch=$(mktemp --directory)
trap 'rm -r "$scratch"' EXIT

# Sets `oldest` and `newest` to the names of the source's segments.
list_source() {
    local segments=("$source"/[0-9]*-[0-9]*.log)
    if [[ ! -e ${segments[-1]} ]]; then
        echo "$0: $source holds no log that this user can read" >&2
        exit 1
    fi
    oldest=${segments[0]##*/} newest=${segments[-1]##*/}
}

refuse() {
    echo "$0: $1, so $copy is left as it is. Restore from it, or back up to a new directory." >&2
    exit 1
}

# Brings one of the copy's segments here, since the copy may be on another host.
fetch() {
    rsync --ignore-times -- "$copy/$1" "$scratch/segment"
}

stream_id() {
    od --address-radix=n --format=x8 --skip-bytes=16 --read-bytes=8 -- "$1" | tr -d ' '
}

check_that_the_source_continues_the_copy() {
    local copied changed name ours theirs
    rsync --dirs --mkpath --exclude '*' -- "$source/" "$copy/"
    copied=$(rsync --list-only "${only_segments[@]}" -- "$copy/" | awk '/\.log$/ { print $NF }' | sort)
    [[ $copied ]] || return 0

    fetch "${copied##*$'\n'}"
    # Retention may have removed what was the newest.
    ours=$(stream_id "$source/$newest" 2>/dev/null) || { list_source && ours=$(stream_id "$source/$newest"); }
    theirs=$(stream_id "$scratch/segment")
    [[ $ours == "$theirs" ]] || refuse "$source holds another log ($ours, not $theirs)"

    for name in $copied; do
        # Retention removes the oldest first, and may do so at any moment.
        [[ -e $source/$name ]] || list_source
        [[ -e $source/$name || ${name%-*} < ${oldest%-*} ]] ||
            refuse "the log has gone backwards: $source lacks $name"
    done
    changed=$(rsync --dirs --times --dry-run --existing --modify-window=-1 --out-format=%n \
        "${only_segments[@]}" -- "$source/" "$copy/") || (($? == 24))
    for name in $changed; do
        [[ $name == *.log ]] || continue
        fetch "$name"
        cmp --silent --bytes="$(stat --format=%s "$scratch/segment")" -- "$scratch/segment" \
            "$source/$name" || [[ ! -e $source/$name ]] ||
            refuse "the log has gone backwards: $source/$name lacks what the copy of it has"
    done
}

for _ in {1..50}; do
    list_source
    before=$newest
    check_that_the_source_continues_the_copy
    # rsync goes by name, which is oldest first. The checkpoint is left out, since a worker refuses
    # one that is ahead of the segments.
    status=0
    rsync --archive --mkpath --fsync --modify-window=-1 --delete-after "${only_segments[@]}" \
        -- "$source/" "$copy/" || status=$?
    # Status 24 means that retention removed a segment meanwhile.
    ((status == 0 || status == 24)) || exit "$status"
    # If a segment was begun meanwhile, the copy may end in a closed one that lacks its successor.
    list_source
    if ((status == 0)) && [[ $newest == "$before" ]]; then
        exit 0
    fi
done

echo "$0: $copy is not usable: the log kept outrunning the copy. Raise segmentSize." >&2
exit 1

//! The boothook that keeps the VM's SSH key current in the guest.

/// cloud-init installs keys once for each instance ID, which a re-created VM shares with its predecessor. It runs a
/// boothook at every boot, before sshd starts, and `user-data` does not override a boothook as it would a `bootcmd`.
///
/// The caller prepends the shell variables `key`, `comment` and `passwd_path`.
pub const UPDATE_KEY_SCRIPT: &str = r#"# Replaces the keys that are marked with $comment by $key, or removes them if $key is empty.
# A line keeps its options. `sed -i` renames a new file, so a full disk truncates nothing.
umask 077
while IFS=: read -r user _ _ _ _ home _; do
    file=$home/.ssh/authorized_keys
    if test -z "$key"; then
        if grep -qs " $comment\$" "$file"; then
            sed -i -e "/ $comment\$/d" "$file"
        fi
    elif grep -s -e " $comment\$" -e "$key *\$" "$file" | grep -qvF "$key $comment"; then
        sed -i -e "s|[^ ]* [^ ]* $comment\$|$key|" -e "s|$key *\$|$key $comment|" "$file"
    elif test "$user" = root && ! grep -qsF "$key" "$file"; then
        mkdir -p "$home/.ssh"
        printf '\n%s %s\n' "$key" "$comment" >>"$file"
        if command -v restorecon >/dev/null; then
            restorecon -R "$home/.ssh" || true
        fi
    fi
done <"$passwd_path"
"#;

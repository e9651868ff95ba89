"""End users' accounts, and signing in to them. `server.signin` puts this on the port.

    records, directory      what an account is, and how it is stored and changed
    passwords, attempts     hashing under a bound; limits on guesses, sign-ups and mail
    tokens, mail            ID tokens and their keys; SMTP
    realm                   all of those for one project, and its sessions
    wire, files             the Identity Toolkit's JSON; the files of `firebase auth:export`
    signing_in, profiles, codes     what users may do
    managing                what backends may do

Answers and error codes follow hosted Firebase Auth with its protection against e-mail enumeration on.
"""

COMMIT_CALL, ATTEMPTS_CALL = "accounts", "accounts-attempts"
"""What is asked of the server that sequences a project's accounts."""

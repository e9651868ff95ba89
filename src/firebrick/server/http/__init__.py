"""HTTP/2 and HTTP/1.1 on one port. It knows nothing of Firestore, and no other package uses ngh2 or httptools.

    port        listens, takes connections, and runs a task for each request
    shared_port the same for one of several workers on one port
    admission   counts connections, in all and by address, and says which there is room for
    connection  learns from a socket's first bytes which protocol it speaks
    http2       drives libnghttp2
    http1       drives llhttp
    exchange    one request and its response, the same on either protocol
    waiting     for a request to arrive, and for a response to be taken

All of it runs on the event loop. One read of a socket may start many requests, and whatever is answered in one turn of
the loop leaves in one write. When a client cancels a request or goes away, its task is cancelled.
"""

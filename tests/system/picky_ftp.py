"""picky_ftp.py FOLDER GLOB...: an FTP server on 127.0.0.1:2121 that refuses to make the names that match."""

import os
import sys
from fnmatch import fnmatch

from pyftpdlib import authorizers, handlers, servers

folder, *refused = sys.argv[1:]


class Picky(handlers.FTPHandler):
    authorizer = authorizers.DummyAuthorizer()

    def process_command(self, command, *arguments, **options):
        if command in ("STOR", "RNTO", "MKD") and any(fnmatch(os.path.basename(arguments[0]), glob) for glob in refused):
            return self.respond("553 That name is not allowed")
        return super().process_command(command, *arguments, **options)


Picky.authorizer.add_user("erp", "secret", folder, perm="elradfmw")
server = servers.FTPServer(("127.0.0.1", 2121), Picky)
print("listening", flush=True)
server.serve_forever()

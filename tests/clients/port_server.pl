# A web server for a sandbox with no Python. It answers each request with the request itself.
use strict;
use IO::Socket::INET;

my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ARGV[0]", Listen => 8) or die $!;
while (my $client = $server->accept) {
    my $request = do { local $/ = "\r\n\r\n"; <$client> };
    if ($request =~ /^upgrade: echo/mi) {
        print $client "HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n";
        print $client uc while <$client>;
        next;
    }
    read($client, $request, $1, length $request) if $request =~ /^content-length: (\d+)/mi;
    my $status = $request =~ /^x-redirect: (\S+)/mi ? "302 Found\r\nLocation: $1" : "200 OK";
    print $client "HTTP/1.1 $status\r\nContent-Type: text/html\r\nSet-Cookie: a=1\r\n",
        "Service-Worker-Allowed: /\r\nContent-Length: ", length $request, "\r\n\r\n", $request;
}

import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Prints the body of each URL, or why it could not be had. The JVM ignores proxy variables. */
class Fetch {
    public static void main(String[] urls) throws InterruptedException {
        var client = HttpClient.newHttpClient();
        for (var url : urls) {
            var request = HttpRequest.newBuilder(URI.create(url)).build();
            try {
                System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
            } catch (IOException error) {
                System.out.println("failed: " + error);
            }
        }
    }
}

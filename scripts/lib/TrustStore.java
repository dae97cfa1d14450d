import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;

/** Writes a bundle of PEM certificates as a trust store. Its arguments are the two paths. */
public class TrustStore {
    public static void main(String[] args) throws Exception {
        var store = KeyStore.getInstance("JKS");
        store.load(null, null);
        for (var certificate : CertificateFactory.getInstance("X.509").generateCertificates(new FileInputStream(args[0]))) {
            store.setCertificateEntry("root" + store.size(), certificate);
        }
        store.store(new FileOutputStream(args[1]), "changeit".toCharArray());
    }
}
